"""The artifact store: a folder for each step, which is committed by writing its manifest."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from adaptmt.errors import DamagedError, StorageError
from adaptmt.storage.checksums import require_checksums
from adaptmt.storage.files import copy_file, is_draft, read_manifest, write_json
from adaptmt.storage.location import Location, Sizes
from adaptmt.storage.node_cache import STEPS
from adaptmt.storage.paths import exists, file_sizes
from adaptmt.workflow.leases import Leases
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import LeasedTask, listing_of

FORMAT = 1
MANIFEST = "manifest.json"
SCRATCH = "scratch"  # a step's receipts and checkpoint, which are deleted when it commits
SHARED = "shared"  # a kind of folder beside the steps

log = logging.getLogger(__name__)


class ArtifactStore:
    """Only the job that has leased a step may begin, commit or discard it."""

    def __init__(self, output: Location) -> None:
        self.output = output.resolve()
        self.root = self.output / STEPS
        self.leases = Leases(self.root / ".jobs")
        # These two are known once the workers are.
        self.resolved: dict[str, str] = {}  # what `auto` stands for
        self.workers_share_disk = True
        self._manifests: dict[str, dict[str, Any]] = {}  # of the steps that are done
        self._is_sound: dict[str, bool] = {}  # by checksum, as far as that is known
        self._shared: set[str] = set()
        self._survey: Callable[[str], Sizes] | None = None

    def location(self, step: Step) -> Location:
        return self.root / step.name

    def summary(self, step: Step) -> dict[str, Any]:
        return self._manifest(step)["summary"]

    def seconds(self, step: Step) -> float:
        """Return the time that all the step's workers took together."""
        manifest = self._manifest(step)
        return manifest["summary"].get("worker_seconds") or manifest["seconds"]

    def file(self, step: Step, name: str) -> Path:
        """Return a local path to one of an artifact's files, checked against its checksum."""
        artifact, known = self.location(step), self._manifest(step).get("checksums", {})
        expected = {name: known[name]} if name in known else {}
        try:
            require_checksums(artifact.local, expected)
        except DamagedError:
            (artifact / name).fetch()
            require_checksums(artifact.local, expected, _advice(artifact))
        return artifact.local / name

    def is_done(self, step: Step, look_again: bool = False) -> bool:
        """Tell whether a step is committed, with every file still at its recorded size."""
        if step.name not in self._manifests:
            artifact = self.location(step)
            if look_again:
                (artifact / MANIFEST).fetch()
            self._survey = self._survey or self.root.survey(lambda file: file.name == MANIFEST)
            sizes = artifact.sizes() if look_again else self._survey(step.name)
            manifest = _whole(artifact / MANIFEST, artifact, sizes)
            if not (manifest and self._is_sound.get(step.name, True)):
                return False
            self._manifests[step.name] = manifest
        return not all(map(self.is_done, step.points_into)) or step.fits(self)

    def verify(self, step: Step) -> None:
        """Read an artifact on a disk once. If a checksum fails, its step is no longer done."""
        if step.name not in self._is_sound and not self.root.is_remote and self.is_done(step):
            self._is_sound[step.name] = True
            try:
                require_checksums(
                    self.location(step).path, self._manifest(step).get("checksums", {})
                )
            except DamagedError as error:
                log.warning("%s", error)
                self._is_sound[step.name] = False
                del self._manifests[step.name]

    def refresh(self) -> None:
        """Let `is_done` see what other jobs have committed since."""
        self._survey = None

    def begin(self, step: Step) -> list[LeasedTask]:
        """Return the tasks of a step that is not done. Those that finished earlier are kept."""
        artifact = self.location(step)
        artifact.remove_drafts()
        if (artifact / MANIFEST).is_stored():
            log.warning("%s is damaged or out of date, and is built again.", artifact)
            self.discard(step)
        receipts, owner_file = self._receipts(artifact), self.leases.owner_file
        tasks = [
            LeasedTask(task, artifact, artifact / SCRATCH / f"{n}.json", owner_file, self.resolved)
            for n, task in enumerate(step.tasks(self))
        ]
        for location, receipt in receipts.items():
            if not receipt or receipt["resolved"] != self.resolved:
                log.warning("A task of %s is damaged or out of date, and runs again.", artifact)
                location.remove()
        return tasks

    def commit(self, step: Step, tasks: list[LeasedTask]) -> None:
        artifact = self.location(step)
        stored = self._receipts(artifact)
        receipts = [each for task in tasks if (each := stored.get(task.receipt))]
        if len(receipts) < len(tasks):
            raise StorageError(f"{artifact} is not as it was written. Run the command again.")
        summary = step.finish(self, [each["result"] for each in receipts])
        by_tasks = {artifact.local / name for each in receipts for name in each["files"]}
        sizes = file_sizes(artifact.local, lambda path: not is_working_file(path, artifact.local))
        manifest = listing_of({k: x for k, x in sizes.items() if k not in by_tasks}, artifact.local)
        for name in manifest["files"]:
            (artifact / name).upload()
        for key in ("files", "checksums"):
            manifest[key] |= {name: x for each in receipts for name, x in each[key].items()}
        manifest |= {"label": step.label, "recipe": step.recipe, "summary": summary}
        manifest["seconds"] = sum(each["seconds"] for each in receipts)
        write_json(artifact.local / MANIFEST, manifest)
        (artifact / MANIFEST).upload()
        self._manifests[step.name], self._is_sound[step.name] = manifest, True
        (artifact / SCRATCH).remove()

    def discard(self, step: Step) -> None:
        self._manifests.pop(step.name, None)
        self._is_sound.pop(step.name, None)
        self.location(step).remove()

    def drop_checkpoint(self, step: Step) -> None:
        """Delete a step's unfinished work, unless another job is going on with it."""
        with self.leases:
            if self.leases.take([step.lease]):
                artifact = self.location(step)
                (artifact / SCRATCH if (artifact / MANIFEST).is_stored() else artifact).remove()
                self.leases.release([step.lease])

    def share(self, name: str, originals: Iterable[Path]) -> Location:
        """Copy files that only the driver may see into the store, and return their folder."""
        folder = self.root / f"{SHARED}-{name[:20]}"
        if name not in self._shared:
            sizes = folder.sizes()
            for original in originals:
                if sizes.get(folder.path / original.name) != original.stat().st_size:
                    copy_file(original, folder.local / original.name)
                    (folder / original.name).upload()
            self._shared.add(name)
        return folder

    def _manifest(self, step: Step) -> dict[str, Any]:
        if step.name not in self._manifests and not self.is_done(step):
            raise DamagedError(f"{self.location(step)} is missing or damaged. Run its job again.")
        return self._manifests[step.name]

    def _receipts(self, artifact: Location) -> dict[Location, dict[str, Any] | None]:
        """Return each stored receipt, or None for one whose files are not whole."""
        (artifact / SCRATCH).fetch(lambda file: file.suffix == ".json")
        sizes = artifact.sizes()
        found = (artifact.at(path) for path in sizes if path.match(f"{SCRATCH}/*.json"))
        return {each: _whole(each, artifact, sizes) for each in found}


def require_sound_artifact(artifact: Location) -> None:
    """Check the files of a committed artifact, fetching them first."""
    folder = artifact.fetch()
    if not exists(folder / MANIFEST):
        raise DamagedError(f"{artifact} is missing. Run its job again.")
    expected = read_manifest(folder / MANIFEST, FORMAT).get("checksums", {})
    require_checksums(folder, expected, _advice(artifact))


def is_working_file(path: Path, artifact: Path) -> bool:
    """Tell whether a committed artifact has no use for a file or folder in it."""
    return path.is_relative_to(artifact / SCRATCH) or is_draft(path.relative_to(artifact))


def _advice(artifact: Location) -> str:
    return f" Delete {artifact}, and run its job again."


def _whole(listing: Location, artifact: Location, sizes: Sizes) -> dict[str, Any] | None:
    """Return a manifest or a receipt, if it is there and its files have the sizes that it gives."""
    with suppress(DamagedError, FileNotFoundError):
        if listing.path in sizes:
            found = read_manifest(listing.local, FORMAT)
            if all(sizes.get(artifact.path / k) == size for k, size in found["files"].items()):
                return found
    return None
