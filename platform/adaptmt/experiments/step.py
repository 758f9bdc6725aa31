"""A step: work that is named by what decides its result."""

import dataclasses
import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from adaptmt.data.text import Text
from adaptmt.storage.access import send
from adaptmt.storage.files import atomic, remove, write_json
from adaptmt.storage.paths import file_sizes

SCRATCH = "scratch"  # a step's working folder, deleted when the step commits


class Lane(Enum):
    """Where a step's parts run. Earlier lanes are cheaper to start, and are served first."""

    TASKS = "tasks"
    DATA = "data"
    TRAIN = "train"


@dataclass(frozen=True)
class Part:
    """A piece of a step, for a worker. It is done once its receipt is stored.

    The paths in `work` are all that a worker gets of the store.
    """

    target: Path
    work: Callable[[Path], None]  # writes a file or folder at the path that it is given
    size: int = 1  # for progress: sentences, or training steps
    workers: int = 1  # the most that can share the work
    progress: Path | None = None  # where the work may write how much of `size` is done
    beside: tuple[Path, ...] = ()  # further files that the work writes

    @property
    def receipt(self) -> Path:
        """Holds the size of each file and how long the work took, until the step commits."""
        return self.target.with_name(f".{self.target.name}.receipt")

    def run(self, require_claim: Callable[[], None] = lambda: None) -> None:
        started, written = time.monotonic(), (self.target, *self.beside)
        with atomic(self.target) as draft:
            self.work(draft)
            require_claim()
            remove(self.target)  # what a try that got no receipt has left
        sizes = {k: v for each in written for k, v in file_sizes(each).items()}
        send(*written)
        files = {k.relative_to(self.target.parent).as_posix(): v for k, v in sizes.items()}
        seconds = time.monotonic() - started
        write_json(self.receipt, {"format": 1, "seconds": seconds, "files": files})
        send(self.receipt)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """Subclasses are frozen dataclasses. Their fields, but for `compare=False` ones, name them.

    Methods take `root`, the folder that holds every step's folder.
    """

    kind: ClassVar[str]
    lane: ClassVar[Lane] = Lane.TASKS

    label: str = field(default="", compare=False)

    @property
    def version(self) -> int:
        """It is raised when the same fields would give another result."""
        return 1

    @cached_property
    def recipe(self) -> dict[str, Any]:
        return {"kind": self.kind, "version": self.version} | _describe_fields(self)

    @cached_property
    def name(self) -> str:
        return f"{self.kind}-{digest(self.recipe)}"

    @cached_property
    def inputs(self) -> list[Step]:
        return [step for value in _fields(self).values() for step in _steps_in(value)]

    @property
    def claim(self) -> str:
        """What a job must hold in order to work on it."""
        return self.name

    def folder(self, root: Path) -> Path:
        return root / self.name

    def parts(self, root: Path) -> list[Part]:
        """Called once the inputs are committed. The split must not depend on the cluster."""
        return []

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        """Assemble the finished parts, and return a summary for the manifest.

        Like `parts`, it runs on the driver, which has only the small files of an output in S3.
        """
        return {}

    def fits(self, root: Path) -> bool:
        """Whether a committed step that points into its inputs still matches them."""
        return True


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def in_order(goals: Iterable[Step]) -> list[Step]:
    """The goals and all that they need, once each, inputs first."""
    ordered: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.name not in ordered:
            for each in step.inputs:
                visit(each)
            ordered[step.name] = step

    for goal in goals:
        visit(goal)
    return list(ordered.values())


def _fields(value: Any) -> dict[str, Any]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}


def _describe_fields(value: Any) -> dict[str, Any]:
    # Leaving out None lets a later release add an optional field without renaming stored steps.
    return {name: _describe(each) for name, each in _fields(value).items() if each is not None}


def _describe(value: Any) -> Any:
    if isinstance(value, Step):
        return value.name
    if isinstance(value, Text):
        return value.digest
    if dataclasses.is_dataclass(value):
        return _describe_fields(value)
    return [_describe(each) for each in value] if isinstance(value, tuple) else value


def _steps_in(value: Any) -> Iterator[Step]:
    if isinstance(value, Step):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _steps_in(each)
    elif dataclasses.is_dataclass(value) and not isinstance(value, Text):
        yield from _steps_in(tuple(_fields(value).values()))
