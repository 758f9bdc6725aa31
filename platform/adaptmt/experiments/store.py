"""The step store: a folder a step, committed by writing its manifest."""

import logging
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

from adaptmt.errors import DamagedError, StorageError
from adaptmt.experiments.step import SCRATCH, Part, Step
from adaptmt.retrieval.shard import PAIRS
from adaptmt.storage.access import fetched, is_stored, storage_of
from adaptmt.storage.claims import Claims
from adaptmt.storage.files import read_json, read_manifest, write_json
from adaptmt.storage.paths import exists

FORMAT = 1
STEPS = "steps"
MANIFEST = "manifest.json"
RESULTS = "results.jsonl"
SUMMARY = "summary.jsonl"
DROPPED = "dropped.jsonl"
BULKY = (".safetensors", ".faiss", ".pt")

Sizes = dict[Path, int]

log = logging.getLogger(__name__)


def summary_of(step: Step, root: Path) -> dict[str, Any]:
    return read_manifest(step.folder(root) / MANIFEST, FORMAT)["summary"]


def recipe_in(folder: Path) -> dict[str, Any]:
    return read_manifest(fetched(folder / MANIFEST), FORMAT)["recipe"]


def seconds_of(step: Step, root: Path) -> float | None:
    """The time of all its workers together. Early releases recorded it for training alone."""
    manifest = read_manifest(step.folder(root) / MANIFEST, FORMAT)
    if seconds := manifest["summary"].get("seconds"):
        return seconds * manifest["summary"]["workers"]
    return manifest.get("seconds")


def is_small(file: Path) -> bool:
    """What the driver reads, and so fetches of an output in S3."""
    return not (file.suffix in BULKY or file.name == PAIRS or file.parent.name == "model")


def is_working_file(file: Path) -> bool:
    """Of a file below `steps`: one that no committed step has a use for."""
    names = takewhile(lambda name: name != STEPS, reversed(file.parts))
    return any(name == SCRATCH or name.startswith(".") for name in names)


class Store:
    """Only the job that has claimed a step may begin, commit or discard it."""

    def __init__(self, output: Path) -> None:
        self.output = output.resolve()
        self.root = self.output / STEPS
        self.storage, self.claims = storage_of(self.root), Claims(self.root / ".jobs")
        self._done: set[str] = set()
        self._survey: Callable[[Path], Sizes] | None = None

    def is_done(self, step: Step) -> bool:
        """Committed, and with every file still at its recorded size."""
        folder = step.folder(self.root)
        if step.name not in self._done:
            self._survey = self._survey or self.storage.survey(self.root, _is_small_result)
            if not _is_whole(folder / MANIFEST, self._survey(folder)):
                return False
            self._done.add(step.name)
        return step.fits(self.root)

    def refresh(self) -> None:
        """Let `is_done` see what other jobs have committed since."""
        self._survey = None

    def begin(self, step: Step) -> list[Part]:
        """The parts of a step that is not done. Those that an earlier run finished are kept."""
        folder = step.folder(self.root)
        if folder / MANIFEST in (sizes := self._tidied(folder)):
            log.warning("%s is damaged or out of date, and is built again.", folder)
            self.discard(step)
            sizes = {}
        parts = step.parts(self.root)
        for part in parts:
            if part.receipt in sizes and not _is_whole(part.receipt, sizes):
                log.warning("%s is damaged, and is built again.", part.target)
                self.storage.remove(part.receipt)
        return parts

    def commit(self, step: Step, parts: list[Part]) -> dict[str, Any]:
        folder = step.folder(self.root)
        sizes = self._tidied(folder)
        if broken := [part.target for part in parts if not _is_whole(part.receipt, sizes)]:
            raise StorageError(f"{broken[0]} is not as it was written. Run the command again.")
        summary = step.finish(self.root, parts)
        seconds = sum(read_json(part.receipt)["seconds"] for part in parts)
        self.storage.send(folder)
        sizes = self.storage.sizes(folder)
        files = {
            k.relative_to(folder).as_posix(): v for k, v in sizes.items() if not is_working_file(k)
        }
        manifest = {"label": step.label, "recipe": step.recipe, "summary": summary, "files": files}
        write_json(folder / MANIFEST, {"format": FORMAT, "seconds": seconds} | manifest)
        self.storage.send(folder / MANIFEST)
        self._done.add(step.name)
        self.storage.remove(folder / SCRATCH, *(part.receipt for part in parts))
        return summary

    def discard(self, step: Step) -> None:
        self._done.discard(step.name)
        self.storage.remove(step.folder(self.root))
        self.refresh()

    def drop_checkpoint(self, stage: Step) -> None:
        """Unless another job is training from it."""
        with self.claims:
            if self.claims.take([stage.claim]):
                folder = stage.folder(self.root)
                is_committed = is_stored(folder / MANIFEST)
                self.storage.remove(folder / SCRATCH if is_committed else folder)
                self.claims.release([stage.claim])

    def _tidied(self, folder: Path) -> Sizes:
        """Without the drafts of killed workers, and with its small files at hand."""
        self.storage.remove_drafts(folder)
        if (sizes := self.storage.sizes(folder)) or exists(folder):
            self.storage.fetch(folder, is_small)
        return sizes


def _is_small_result(file: Path) -> bool:
    return is_small(file) and not is_working_file(file)


def _is_whole(listing: Path, sizes: Sizes) -> bool:
    """Of a manifest or a receipt."""
    try:
        files = read_manifest(listing, FORMAT)["files"] if listing in sizes else None
    except DamagedError, FileNotFoundError:
        return False
    return files is not None and all(sizes.get(listing.parent / k) == v for k, v in files.items())
