"""A task: the piece of a step that one worker or one process group does."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from adaptmt.storage import node_cache
from adaptmt.storage.checksums import checksums_of
from adaptmt.storage.files import atomic, remove, write_json
from adaptmt.storage.location import Location
from adaptmt.storage.paths import file_sizes
from adaptmt.workflow.leases import require_owner_file

Rows = Mapping[str, Sequence[str]]  # columns of text, by name

# Long work calls this with how many rounds of its loop are done, and a line for the user.
report_progress = ContextVar[Callable[[int, str], None]]("progress", default=lambda *_: None)


@dataclass(frozen=True)
class Task:
    """`work` is picklable, and refers to stored files by their `Location`s.

    It gets each column of `rows` as a keyword, and a path to write to as `target` if one is named
    here. What it returns is kept as JSON for the step's `finish`.
    """

    work: Callable[..., Any]
    target: str | None = None  # a file or folder in the step's artifact
    beside: tuple[str, ...] = ()  # further files that the work writes next to it
    workers: int = 1  # the most that can share the work
    rows: Rows = field(default_factory=dict)


@dataclass(frozen=True)
class LeasedTask:
    """A task of a step that a job has leased. It is done once its receipt is stored."""

    task: Task
    artifact: Location
    receipt: Location
    owner_file: Location
    resolved: Mapping[str, str]  # what `auto` stands for

    def run(self, is_leader: bool = True) -> None:
        """All the workers of a process group run this, and only the leader writes."""
        require_owner_file(self.owner_file)
        if self.receipt.is_stored():
            return
        with node_cache.for_a_task():
            if is_leader:
                self._store(time.monotonic(), self._work())
            else:
                self.task.work(target=Path())

    def _work(self) -> Any:
        if not self.task.target:
            return self.task.work(**self.task.rows)
        with atomic(target := self.artifact.local / self.task.target) as draft:
            result = self.task.work(**self.task.rows, target=draft)
            require_owner_file(self.owner_file)
            remove(target)  # what a try that got no receipt has left
        return result

    def _store(self, started: float, result: Any) -> None:
        folder, sizes = self.artifact.local, dict[Path, int]()
        require_owner_file(self.owner_file)
        for name in filter(None, (self.task.target, *self.task.beside)):
            sizes |= file_sizes(folder / name)
            (self.artifact / name).upload()
        receipt = listing_of(sizes, folder) | {"result": result, "resolved": self.resolved}
        write_json(self.receipt.local, receipt | {"seconds": time.monotonic() - started})
        self.receipt.upload()


def listing_of(sizes: Mapping[Path, int], folder: Path) -> dict[str, Any]:
    """Return what receipts and manifests say about files: their sizes and their checksums."""
    files = {path.relative_to(folder).as_posix(): size for path, size in sizes.items()}
    return {"format": 1, "files": files, "checksums": checksums_of(sizes, folder)}
