"""The steps that translate a text: to be scored, or to be learnt from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from adaptmt.data.text import Bitext, Text
from adaptmt.methods.shared.footprint import ID_BYTES, TEXT_BYTES, Footprint
from adaptmt.methods.shared.sharding import shards
from adaptmt.methods.shared.system import System
from adaptmt.models.batch import Example
from adaptmt.storage.files import read_json_lines, read_own_lines, write_json_lines, write_lines
from adaptmt.translation.rendering import COUNTS
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

HYPOTHESES, EXAMPLES = "hypotheses.txt", "examples.jsonl"


def translating_tasks(translate: Callable[[Sequence[str]], Any], text: Text) -> list[Task]:
    return [Task(partial(translate, [text.lines[i] for i in each])) for each in shards(text.lines)]


def gather(text: Text, results: Iterable[list[Any]]) -> list[Any]:
    """Put the results of `translating_tasks` back into the order of the text."""
    found = dict(zip(chain(*shards(text.lines)), chain(*results), strict=True))
    return [found[index] for index in range(len(text))]


@dataclass(frozen=True, eq=False)
class Translation(Step):
    kind = "translation"
    version = 4

    system: System
    text: Text
    glossary: Bitext | None = None

    def lines(self, store: ArtifactStore) -> list[str]:
        return read_own_lines(store.file(self, HYPOTHESES))

    def tasks(self, store: ArtifactStore) -> list[Task]:
        engine = replace(self.system.engine(store), terms=tuple(self.glossary or ()))
        return translating_tasks(engine.translate_and_count, self.text)

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        rows = gather(self.text, results)
        write_lines(store.location(self).local / HYPOTHESES, [row["text"] for row in rows])
        return {"lines": len(rows)} | {name: sum(row[name] for row in rows) for name in COUNTS}

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.tokens(self.text) * TEXT_BYTES


@dataclass(frozen=True, eq=False)
class TeacherExamples(Step):
    """The sentences of a text, as the tokens that a teacher read and wrote, for a student."""

    kind = "teacher-examples"

    system: System
    text: Text

    def examples(self, store: ArtifactStore) -> list[Example]:
        return [Example(**row) for row in read_json_lines(store.file(self, EXAMPLES))]

    def tasks(self, store: ArtifactStore) -> list[Task]:
        return translating_tasks(self.system.engine(store).teach, self.text)

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        sentences = list(chain(*gather(self.text, results)))
        rows = [Example(*each)._asdict() for each in sentences if each]
        write_json_lines(store.location(self).local / EXAMPLES, rows)
        return {"examples": len(rows), "unsound": len(sentences) - len(rows)}

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.tokens(self.text) * 2 * ID_BYTES
