"""A worker's memory through one stage of `adaptmt run`, on any number of pairs."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil
import typer

JOB = Path(__file__).parents[1] / "jobs" / "scd.yaml"
PARTS = 10


def write_domain(original: Path, folder: Path, pairs: int) -> None:
    """Repeat a domain's training pairs, each with its number so that none is like another."""
    folder.mkdir(parents=True)
    for path in (*original.glob("train.*"), *original.glob("test.*")):
        lines = path.read_text("utf-8").splitlines()
        with (folder / path.name).open("w", encoding="utf-8") as file:
            some = islice(cycle(lines), pairs if path.stem == "train" else 1)
            file.writelines(f"{line} {number}\n" for number, line in enumerate(some))


def memory_of_workers(driver: psutil.Process) -> list[tuple[float, float]]:
    """Return each one's own memory in GB, and that of the files which it maps and has read."""
    found = []
    with suppress(psutil.Error):
        for each in driver.children(recursive=True):
            if " ".join(each.cmdline()).startswith("ray::RayTrainWorker"):
                memory = each.memory_info()
                found.append(((memory.rss - memory.shared) / 1e9, memory.shared / 1e9))
    return found


def main(
    domain: Path, model: str = "google-t5/t5-small", pairs: int = 5_000_000, steps: int = 1000
) -> None:
    """Fine-tune on PAIRS made from the line-aligned folder DOMAIN, on one worker."""
    with tempfile.TemporaryDirectory() as folder:
        write_domain(domain, Path(folder, "data", "large"), pairs)
        job = [f"model={model}", f"data={folder}/data", f"output={folder}/output"]
        job += ["methods=[finetune]", f"train.steps={steps}", "resources.workers=1"]
        job += ["train.clean=false", "train.batch_tokens=600"]  # or it would take a sample
        command = [sys.executable, "-m", "adaptmt", "run", JOB, *job]
        cache, samples = {"ADAPTMT_CACHE": f"{folder}/cache"}, {False: [], True: []}
        with psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | cache) as driver:
            while driver.poll() is None and not any(Path(folder).glob("output/steps/*/losses.*")):
                is_training = len(list(Path(folder).glob("cache/tokenised/[!.]*"))) == 2
                samples[is_training] += memory_of_workers(driver)
                time.sleep(0.2)
    training, size = samples[True], len(samples[True]) / PARTS
    parts = [training[round(n * size) : round((n + 1) * size)] for n in range(PARTS)]
    for number, kind in enumerate(("own memory", "mapped files")):
        peaks = [max(each[number] for each in part) for part in (samples[False], *parts)]
        print(f"{kind}, peak GB while tokenising and in each tenth of the stage:")
        print(" ".join(f"{each:.2f}" for each in peaks))


if __name__ == "__main__":
    typer.run(main)
