"""The step store: a folder a step, committed by writing its manifest."""

import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from adaptmt.experiments.step import SCRATCH, Part, Step
from adaptmt.files import DRAFT_SUFFIX, exclusively, read_json, read_manifest, remove, write_json

FORMAT = 1
MANIFEST = "manifest.json"
RESULTS = "results.jsonl"
SUMMARY = "summary.jsonl"
DROPPED = "dropped.jsonl"

log = logging.getLogger(__name__)


def summary_of(step: Step, root: Path) -> dict[str, Any]:
    return read_manifest(step.folder(root) / MANIFEST, FORMAT)["summary"]


def recipe_in(folder: Path) -> dict[str, Any]:
    return read_manifest(folder / MANIFEST, FORMAT)["recipe"]


def seconds_of(step: Step, root: Path) -> float | None:
    """The time of all its workers together. Early releases recorded it for training alone."""
    manifest = read_manifest(step.folder(root) / MANIFEST, FORMAT)
    if seconds := manifest["summary"].get("seconds"):
        return seconds * manifest["summary"]["workers"]
    return manifest.get("seconds")


class Store:
    def __init__(self, output: Path) -> None:
        self.output = output.resolve()
        self.root = self.output / "steps"
        self._done: set[str] = set()

    def is_done(self, step: Step) -> bool:
        """Committed, and with every file still at its recorded size."""
        folder = step.folder(self.root)
        if step.name not in self._done and (folder / MANIFEST).exists():
            files = read_manifest(folder / MANIFEST, FORMAT)["files"]
            if files.items() <= _sizes(folder).items():
                self._done.add(step.name)
        return step.name in self._done

    def begin(self, step: Step) -> list[Part]:
        """The parts of a step that is not done. Those that an earlier run finished are kept."""
        folder = step.folder(self.root)
        if (folder / MANIFEST).exists():
            log.warning("%s has missing or truncated files, and is built again.", folder)
            remove(folder)
        for draft in list(folder.rglob(f"*{DRAFT_SUFFIX}")):
            remove(draft)
        return step.parts(self.root)

    def commit(self, step: Step, parts: list[Part]) -> dict[str, Any]:
        folder = step.folder(self.root)
        summary = step.finish(self.root, parts)
        timings = [part.timing for part in parts if part.timing.exists()]
        seconds = sum(map(read_json, timings)) if len(timings) == len(parts) else None
        for timing in timings:
            remove(timing)
        files = {k: v for k, v in _sizes(folder).items() if not k.startswith(f"{SCRATCH}/")}
        manifest = {"label": step.label, "recipe": step.recipe, "summary": summary, "files": files}
        write_json(folder / MANIFEST, {"format": FORMAT, "seconds": seconds} | manifest)
        remove(folder / SCRATCH)
        return summary

    def discard(self, step: Step) -> None:
        self._done.discard(step.name)
        remove(step.folder(self.root))

    def clear_up(self) -> None:
        """Remove the hidden working folders that a killed run left to Ray Train and Tune."""
        for folder in filter(Path.is_dir, list(self.root.glob(".*"))):
            remove(folder)

    def lock(self) -> AbstractContextManager[None]:
        refusal = f"another job is using {self.output}. Wait for it, or choose another output."
        return exclusively(self.root / ".lock", refusal)


def _sizes(folder: Path) -> dict[str, int]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
