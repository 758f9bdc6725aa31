"""Finishing steps on Ray, with progress on the terminal."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from adaptmt.cli.console import console, noise_to
from adaptmt.cli.progress import Display
from adaptmt.errors import AdaptmtError, StorageError, WorkerError
from adaptmt.executors import cluster
from adaptmt.methods.shared.indexing import Index
from adaptmt.methods.shared.system import DECODING, FLOATS
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.approximate import load_faiss
from adaptmt.runs.job import Resources
from adaptmt.runs.manifest import Manifest
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Goals, Scheduler

if TYPE_CHECKING:
    from adaptmt.executors.executor import RayExecutor


class Workers(ExitStack):
    """Holds a job's leases, and from the first step that is left to do, a pool of workers."""

    def __init__(
        self, store: ArtifactStore, resources: Resources, models: Sequence[ModelSource]
    ) -> None:
        super().__init__()
        self.store, self.resources = store, resources
        self.models = [*models, *(each.base for each in models if each.base)]
        self.log = store.output / "logs" / "ray.log"
        self.hardware: list[dict[str, Any]] = []  # of each worker, once they have started
        self.while_starting: Callable[[], object] = lambda: None
        revisions = {each.name: each.revision for each in self.models if each.revision}
        Manifest.change(store.output, lambda manifest: manifest.pin(revisions))
        self.enter_context(store.leases)
        self._abandoned: list[str] = []
        self.callback(self._remove_drafts)  # once the workers have ended

    @cached_property
    def executor(self) -> RayExecutor:
        for model in self.models:
            model.all_files()  # downloads here, where the user sees the progress
        executor = self._launch()
        self.while_starting()
        self.hardware = executor.hardware()
        first, *others = (each["precisions"] for each in self.hardware)
        common = [name for name in first if all(name in each for each in others)]
        offered = {DECODING: common, FLOATS: [name for name in common if name != "int8"]}
        manifest = Manifest.change(self.store.output, lambda each: each.resolve(offered))
        self.store.resolved = manifest.resolved
        return executor

    def free_memory(self) -> int:
        """Return the least that any worker has. The output keeps the first answer for good."""
        least = min(each["free_memory"] for each in self.executor.hardware())

        def record(manifest: Manifest) -> None:
            manifest.free_memory = manifest.free_memory or least

        return Manifest.change(self.store.output, record).free_memory or least

    def finish(
        self,
        goals: Iterable[Goals],
        counted: Collection[str] = (),
        on_change: Callable[[Scheduler], object] = lambda _: None,
    ) -> None:
        """`on_change` is called before any work, and whenever steps have been committed."""
        scheduler = Scheduler(self.store, lambda: self.executor, counted)
        try:
            with Display(scheduler) as display:
                for turn, committed in enumerate(scheduler.run(goals)):
                    if not turn and any(isinstance(x, Index) for x in scheduler.unfinished()):
                        load_faiss()  # better missed now than after hours of back-translation
                    if committed or not turn:
                        on_change(scheduler)
                    display.show(committed, self.executor.progress if turn else {})
        except WorkerError as error:
            advice = "Running the command again continues it."
            raise AdaptmtError(f"{error}\nThe details are in {self.log}. {advice}") from None
        except KeyboardInterrupt, SystemExit:
            console().print(f"Stopped. The same command continues from {self.store.output}")
            raise
        finally:
            self._abandoned += scheduler.running

    def _launch(self) -> RayExecutor:
        self.callback(self._upload_log)
        self.enter_context(noise_to(self.log.local))
        joined = self.enter_context(cluster.connect())
        from adaptmt.executors.executor import RayExecutor  # once Ray's settings are in place

        joined.require_sight_of(self.store.leases.owner_file)
        self.store.workers_share_disk = joined.is_private
        self.callback((executor := RayExecutor(self.resources, joined)).close)
        return executor

    def _remove_drafts(self) -> None:
        with suppress(StorageError, OSError):  # then `prune` finds them
            self.store.leases.renew()  # or another job may be writing there
            for name in self._abandoned:
                (self.store.root / name).remove_drafts()

    def _upload_log(self) -> None:
        with suppress(StorageError):  # which would hide the error that the log is about
            self.log.upload()
