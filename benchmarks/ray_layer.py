"""A job through `adaptmt run`, beside the same steps in bare processes, and on one worker."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch import distributed

from adaptmt.runs.job_file import load_job
from adaptmt.runs.plan import plan_job
from adaptmt.runs.recording import record_end, record_start
from adaptmt.runs.records import RESULTS
from adaptmt.storage.files import read_json_lines
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Scheduler, Submission
from adaptmt.workflow.task import LeasedTask
from harness import Tally, compare

WORKERS = 2


class BareExecutor:
    """Single-thread processes that live as long as the job, and take tasks in the same order."""

    workers = WORKERS

    def __init__(self, pool: ProcessPoolExecutor, folder: str) -> None:
        self._pool, self._folder = pool, folder
        self._waiting: list[tuple[Submission, LeasedTask]] = []
        self._running: dict[Future, str] = {}

    def submit(self, submissions: Sequence[Submission]) -> None:
        self._waiting += [(each, task) for each in submissions for task in each.tasks]
        self._waiting.sort(key=lambda each: each[0].priority)

    def wait(self, seconds: float) -> dict[str, None]:
        while self._waiting and len(self._running) < WORKERS:
            step, task = self._waiting[0]
            size = min(WORKERS, task.task.workers) if step.rivals == 1 else 1
            if len(self._running) + size > WORKERS:
                break
            for rank in range(size):
                meeting = f"{self._folder}/{step.name}"
                self._running[self._pool.submit(_run, task, meeting, rank, size)] = step.name
            del self._waiting[0]
        done = wait(self._running, seconds, FIRST_COMPLETED).done
        names = {each.result() or self._running.pop(each) for each in done}
        return dict.fromkeys(names - {*self._running.values(), *(x.name for x, _ in self._waiting)})

    def stand_down(self) -> None:
        pass


def _run(task: LeasedTask, meeting: str, rank: int, size: int) -> None:
    if size > 1:
        store = distributed.FileStore(meeting, size)
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
    task.run(is_leader=rank == 0)
    if size > 1:
        distributed.destroy_process_group()


def run_bare(job: Path, overrides: Sequence[str]) -> None:
    """Run a job with no Ray and no MLflow."""
    plan = plan_job(load_job(job, overrides))
    store, context = ArtifactStore(plan.job.output), multiprocessing.get_context("spawn")
    record = record_start(job.stem, plan, store)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(WORKERS, context, torch.set_num_threads, (1,)) as pool,
    ):
        executor = BareExecutor(pool, folder)
        list(Scheduler(store, lambda: executor).run(each.goals(store) for each in plan.runs))
    record_end(record, plan.as_far_as_known(store), store)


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
