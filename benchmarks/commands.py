"""Whole commands, from the start of Python to its exit."""

import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import typer

from adaptmt.data.domain import Domain
from adaptmt.storage.files import write_lines
from harness import SAMPLE_SECONDS, bytes_with_forks

JOB = Path(__file__).parents[1] / "jobs" / "scd.yaml"
LOAD = """
import sys, torch, transformers
transformers.AutoTokenizer.from_pretrained(sys.argv[1])
transformers.AutoModelForSeq2SeqLM.from_pretrained(sys.argv[1])
"""


def report(name: str, *arguments: str, repeats: int = 1, memory: bool = False) -> None:
    """Prints the quickest of the repeats."""
    times, peak = [], 0
    for _ in range(repeats):
        started = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([sys.executable, *arguments], **quiet) as process:
            while memory and process.poll() is None:
                peak = max(peak, bytes_with_forks(process.pid))
                time.sleep(SAMPLE_SECONDS)
        times.append(time.perf_counter() - started)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
    print(f"{name:40}{min(times):7.1f} s" + (f"{peak / 1e9:7.2f} GB" if peak else ""), flush=True)


def main(
    domain: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    lines: int = 1000,
) -> None:
    """Time the commands on DOMAIN, a folder with train, dev and test files."""
    adaptmt, chosen = ["-m", "adaptmt"], ["--model", model, "--src", src, "--tgt", tgt]
    sources = Domain(domain, src, tgt).train.sources.lines[:lines]
    report("--help", *adaptmt, "--help", repeats=3)
    report("importing torch and loading the model", "-c", LOAD, model, repeats=3)
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text")
        translate = [*adaptmt, "translate", *chosen, "-i", str(text)]
        write_lines(text, sources[:1])
        report("translate, one sentence", *translate, repeats=3)
        for count in (len(sources), 10 * len(sources)):
            # Numbered, because a repeated line is translated only once.
            write_lines(
                text, [f"{n} {x}" for n, x in enumerate(islice(cycle(sources), count), 1000)]
            )
            report(f"translate, {count:,} lines", *translate, memory=True)
        build = [*adaptmt, "datastore", "build", *chosen, "--data", str(domain)]
        report("datastore build", *build, "--out", f"{folder}/store")
        job = [f"model={model}", f"src={src}", f"tgt={tgt}", f"output={folder}/run"]
        job += [f"data={domain.resolve().parent}", f"domains=[{domain.resolve().name}]"]
        run = [*adaptmt, "run", str(JOB), *job, "train.steps=1", "eval.limit=8"]
        run += ["train.clean=false"]  # which would take longer than all the rest
        report("a job of one training step", *run)
        report("that finished job again", *run)


if __name__ == "__main__":
    typer.run(main)
