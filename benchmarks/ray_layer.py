"""A job through `adaptmt run`, beside the same steps in bare processes, and on one worker."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch import distributed

from adaptmt.executors.teams import Team, teams_for
from adaptmt.experiments.job_file import load_job
from adaptmt.experiments.plans.job import plan_job
from adaptmt.experiments.scheduler import Wave, execute, unfinished
from adaptmt.experiments.step import Lane, Part
from adaptmt.experiments.store import RESULTS, Store
from adaptmt.experiments.summary import write_results
from adaptmt.storage.files import read_json_lines
from harness import Tally, compare

WORKERS = 2


def run_bare(job: Path, overrides: Sequence[str]) -> None:
    """Single-thread processes that live as long as the job, with no Ray and no MLflow."""
    plan = plan_job(load_job(job, overrides))
    store, context = Store(plan.job.output), multiprocessing.get_context("spawn")

    def run(lane: Lane, wave: Wave) -> None:
        parts = sorted(unfinished(wave), key=lambda part: -part.size)
        with tempfile.TemporaryDirectory() as folder:
            if lane is Lane.TRAIN:
                teams = teams_for(parts, min(WORKERS, sum(part.workers for part in parts)))
                running = [pool.submit(_train, x, rank, folder) for x in teams for rank in x.ranks]
            else:
                running = [pool.submit(Part.run, part) for part in parts]
            for each in running:
                each.result()

    with ProcessPoolExecutor(WORKERS, context, torch.set_num_threads, (1,)) as pool:
        for known in plan.unfolding(store):
            list(execute(known.steps, store, run, WORKERS))
    write_results(plan.as_far_as_known(store), store)


def _train(team: Team, rank: int, folder: str) -> None:
    size, place = len(team.ranks), team.ranks.index(rank)
    meeting = distributed.FileStore(f"{folder}/{team.ranks[0]}", size)
    distributed.init_process_group("gloo", store=meeting, rank=place, world_size=size)
    for part in team.parts:
        part.work(part.target) if place else part.run()
    distributed.destroy_process_group()


def timed(name: str, command: Sequence[str], cpus: int) -> Tally:
    environment = {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": cpus}), "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as output:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, *command, f"output={output}"],
            env=os.environ | environment | {"RAY_ADDRESS": "local"},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        seconds, rows = time.perf_counter() - started, read_json_lines(Path(output, RESULTS))
    return Tally(name, seconds, bleu=[sum(row["bleu"] for row in rows) / len(rows)])


def main(
    job: Path,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    bare: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run JOB three times, with KEY=VALUE overrides such as data=DATA."""
    if bare:
        run_bare(job, overrides or [])
        return
    arguments = [str(job), *(overrides or [])]
    without = timed("two bare processes", [__file__, "--bare", *arguments], WORKERS)
    two = timed("Ray, two workers", ["-m", "adaptmt", "run", *arguments], WORKERS)
    compare("The Ray layer", 1, "jobs", [without, two])
    one = timed("Ray, one worker", ["-m", "adaptmt", "run", *arguments], 1)
    compare("Scaling", 1, "jobs", [one, two])


if __name__ == "__main__":
    typer.run(main)
