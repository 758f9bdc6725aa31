"""The step that translates a text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from adaptmt.data.text import Pair, Text
from adaptmt.methods.shared.footprint import TEXT_BYTES, Footprint
from adaptmt.methods.shared.sharding import shards
from adaptmt.methods.shared.system import System
from adaptmt.storage.files import read_own_lines, write_lines
from adaptmt.translation.rendering import COUNTS
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

HYPOTHESES = "hypotheses.txt"


def translating_tasks(translate: Callable[[Sequence[str]], Any], text: Text) -> list[Task]:
    return [Task(partial(translate, [text.lines[i] for i in each])) for each in shards(text.lines)]


def gather(text: Text, results: Iterable[list[Any]]) -> list[Any]:
    """Put the results of `translating_tasks` back into the order of the text."""
    found = dict(zip(chain(*shards(text.lines)), chain(*results), strict=True))
    return [found[index] for index in range(len(text))]


@dataclass(frozen=True, eq=False)
class Translation(Step):
    kind = "translation"

    system: System
    text: Text
    uses_pipeline: bool = False  # or else it gives the model's bare output

    def lines(self, store: ArtifactStore) -> list[str]:
        return read_own_lines(store.file(self, HYPOTHESES))

    def pairs(self, store: ArtifactStore) -> list[Pair]:
        return list(zip(self.text.lines, self.lines(store), strict=True))

    def tasks(self, store: ArtifactStore) -> list[Task]:
        engine = self.system.engine(store)
        return translating_tasks(
            engine.render if self.uses_pipeline else engine.translate, self.text
        )

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        lines, counts = gather(self.text, results), {}
        if self.uses_pipeline:
            counts = {name: sum(row[name] for row in lines) for name in COUNTS}
            lines = [row["text"] for row in lines]
        write_lines(store.location(self).local / HYPOTHESES, lines)
        return {"lines": len(self.text)} | counts

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.tokens(self.text) * TEXT_BYTES
