"""Finishing steps on Ray, with progress on the terminal."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property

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


class Workers(ExitStack):
    """Holds a store's lock, and from the first step that is left to do, a Ray cluster."""

    def __init__(self, store: Store, resources: Resources, models: Sequence[ModelSource]) -> None:
        super().__init__()
        self.store, self.resources, self.models = store, resources, models
        self.log = store.output / "logs" / "ray.log"
        self.enter_context(store.lock())

    @cached_property
    def runner(self) -> RayRunner:
        for model in self.models:
            model.all_files()  # downloads here, where the user sees the progress
        self.store.clear_up()
        self.enter_context(noise_to(self.log))
        return RayRunner(self.resources, self.enter_context(cluster.connect()))

    def follow(
        self, agenda: Iterable[Sequence[Step]], after_wave: Callable[[], None] = lambda: None
    ) -> None:
        """Each list of steps is asked for once the one before is done."""
        try:
            for number, steps in enumerate(agenda):
                if not number:
                    done = sum(map(self.store.is_done, steps))
                    console().print(f"{len(steps)} steps, {done} already done")
                self.finish(steps, after_wave=after_wave)
        except WorkerError as error:
            raise AdaptmtError(
                f"{error}\nThe details are in {self.log}. Running the command again continues it."
            ) from None

    def finish(
        self,
        steps: Sequence[Step],
        failures: dict[str, AdaptmtError] | None = None,
        after_wave: Callable[[], None] = lambda: None,
    ) -> None:
        done = sum(map(self.store.is_done, steps))
        if done == len(steps):
            return
        if any(isinstance(step, Index) for step in steps):
            load_faiss()  # better missed now than after hours of back-translation

        def run(lane: Lane, wave: Wave) -> None:
            with progress_of(wave, f"[{done + len(wave)}/{len(steps)}]"):
                self.runner(lane, wave)

        for committed in execute(steps, self.store, run, self.runner.workers, failures):
            done += len(committed)
            after_wave()
