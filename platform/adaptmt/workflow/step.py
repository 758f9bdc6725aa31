"""A step: work that is named by what decides its result."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from adaptmt.workflow.task import Task

if TYPE_CHECKING:
    from adaptmt.workflow.artifacts import ArtifactStore


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """Subclasses are frozen dataclasses. Their fields name them, except those of `compare=False`.

    A field may hold plain values, dataclasses, tuples, steps, and objects that have a `digest`.
    """

    kind: ClassVar[str]
    version: ClassVar[int] = 1  # it is raised when the same fields would give another result
    trains: ClassVar[bool] = False  # such a step is long, and gets a fixed share of the workers

    label: str = field(default="", compare=False)

    @property
    def prefix(self) -> str:
        return self.kind

    @cached_property
    def recipe(self) -> dict[str, Any]:
        return {"kind": self.prefix, "version": self.version} | _describe_fields(self)

    @cached_property
    def name(self) -> str:
        return f"{self.prefix}-{digest(self.recipe)}"

    @cached_property
    def inputs(self) -> list[Step]:
        return [step for value in _fields(self).values() for step in _steps_in(value)]

    @property
    def points_into(self) -> tuple[Step, ...]:
        """The steps whose artifacts a reader of this one's needs too."""
        return ()

    @property
    def lease(self) -> str:
        """The name that a job must hold in order to work on the step."""
        return self.name

    def tasks(self, store: ArtifactStore) -> list[Task]:
        """Split the work, once the inputs are done. The split must not depend on the cluster."""
        return []

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        """Assemble the tasks' results on the driver, and return a summary for the manifest."""
        return results[0] or {} if results else {}

    def fits(self, store: ArtifactStore) -> bool:
        """Tell whether a committed artifact still matches those that it points into."""
        return True

    def estimated_bytes(self, footprint: Any) -> float:
        """Estimate the artifact's size, from what a dry run knows about the model and the text."""
        return 0


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def in_order(goals: Iterable[Step]) -> list[Step]:
    """Return the goals and all that they need, once each, inputs first."""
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
    if hasattr(value, "digest"):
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
    elif dataclasses.is_dataclass(value) and not hasattr(value, "digest"):
        yield from _steps_in(tuple(_fields(value).values()))
