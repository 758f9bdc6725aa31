"""Finishing steps on Ray, with progress on the terminal."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from adaptmt.commands.console import console, noise_to
from adaptmt.commands.progress import progress_of
from adaptmt.errors import AdaptmtError
from adaptmt.experiments.job import Resources
from adaptmt.experiments.scheduler import Wave, execute
from adaptmt.experiments.step import Lane, Step
from adaptmt.experiments.steps.retrieval import Index
from adaptmt.experiments.store import Store
from adaptmt.knn.approximate import load_faiss
from adaptmt.models.source import ModelSource
from adaptmt.runtime import cluster
from adaptmt.runtime.runner import RayRunner, WorkerError


def finish(
    agenda: Iterator[Sequence[Step]],
    models: Sequence[ModelSource],
    store: Store,
    resources: Resources,
    after_wave: Callable[[], None] = lambda: None,
) -> None:
    """Each list of steps is asked for once the one before is done.

    Ray starts only if something is left to do.
    """
    steps = first = next(agenda)
    done = sum(map(store.is_done, steps))
    console().print(f"{len(steps)} steps, {done} already done")
    if done == len(steps):
        return
    if any(isinstance(step, Index) for step in steps):
        load_faiss()  # better missed now than after hours of back-translation
    for model in models:
        model.all_files()  # downloads here, where the user sees the progress
    log = store.output / "logs" / "ray.log"
    with noise_to(log), cluster.connect() as nodes:
        runner = RayRunner(resources, nodes)

        def run(lane: Lane, wave: Wave) -> None:
            with progress_of(wave, f"[{done + len(wave)}/{len(steps)}]"):
                runner(lane, wave)

        try:
            for steps in chain([first], agenda):
                done = sum(map(store.is_done, steps))
                for committed in execute(steps, store, run, runner.workers):
                    done += len(committed)
                    after_wave()
        except WorkerError as error:
            raise AdaptmtError(
                f"{error}\nThe details are in {log}. Running the command again continues it."
            ) from None
