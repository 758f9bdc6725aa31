"""Finishing steps on Ray, with progress on the terminal."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property

from adaptmt.cli.console import console, noise_to
from adaptmt.cli.progress import progress_of
from adaptmt.errors import AdaptmtError, StorageError
from adaptmt.executors import cluster
from adaptmt.executors.runner import RayRunner, WorkerError
from adaptmt.experiments.job import Resources
from adaptmt.experiments.scheduler import Wave, execute
from adaptmt.experiments.step import Lane, Step
from adaptmt.experiments.steps.retrieval import Index
from adaptmt.experiments.store import Store
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.approximate import load_faiss


class Workers(ExitStack):
    """Holds a job's claims on a store, and from the first step that is left to do, a cluster."""

    def __init__(self, store: Store, resources: Resources, models: Sequence[ModelSource]) -> None:
        super().__init__()
        self.store, self.resources, self.models = store, resources, models
        self.log = store.output / "logs" / "ray.log"
        self.enter_context(store.claims)

    @cached_property
    def runner(self) -> RayRunner:
        for model in self.models:
            model.all_files()  # downloads here, where the user sees the progress
        self.callback(self._send_log)
        self.enter_context(noise_to(self.log))
        return RayRunner(self.resources, self.enter_context(cluster.connect()), self.store)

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
        if all(map(self.store.is_done, steps)):
            return
        if any(isinstance(step, Index) for step in steps):
            load_faiss()  # better missed now than after hours of back-translation

        def run(lane: Lane, wave: Wave) -> None:
            heading = f"[{sum(map(self.store.is_done, steps)) + len(wave)}/{len(steps)}]"
            with progress_of(wave, heading, self.store.storage.poll_seconds):
                self.runner(lane, wave)

        for _ in execute(steps, self.store, run, self.runner.workers, failures):
            after_wave()

    def _send_log(self) -> None:
        with suppress(StorageError):  # which would hide the error that the log is about
            self.store.storage.send(self.log)
