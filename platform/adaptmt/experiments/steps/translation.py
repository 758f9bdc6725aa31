"""Translating a text, and scoring the result."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from adaptmt.corpus.text import Text
from adaptmt.evaluation.scores import score
from adaptmt.experiments.engine import Engine
from adaptmt.experiments.sharding import shards
from adaptmt.experiments.step import SCRATCH, Part, Step
from adaptmt.experiments.system import System
from adaptmt.files import read_own_lines, write_lines


def translating_parts(engine: Engine, text: Text, folder: Path) -> list[Part]:
    return [
        Part(
            folder / f"{number}.txt",
            partial(engine.write_translations, [text.lines[i] for i in shard]),
            len(shard),
        )
        for number, shard in enumerate(shards(text.lines))
    ]


def gather(text: Text, folder: Path) -> list[str]:
    """What `translating_parts` wrote, back in the order of the text."""
    found: dict[int, str] = {}
    for number, shard in enumerate(shards(text.lines)):
        found.update(zip(shard, read_own_lines(folder / f"{number}.txt"), strict=True))
    return [found[index] for index in range(len(text))]


@dataclass(frozen=True, eq=False)
class Translation(Step):
    kind = "translation"

    system: System
    text: Text

    def path(self, root: Path) -> Path:
        return self.folder(root) / "hypotheses.txt"

    def lines(self, root: Path) -> list[str]:
        return read_own_lines(self.path(root))

    def parts(self, root: Path) -> list[Part]:
        return translating_parts(self.system.engine(root), self.text, self.folder(root) / SCRATCH)

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        write_lines(self.path(root), gather(self.text, self.folder(root) / SCRATCH))
        return {"lines": len(self.text)}


@dataclass(frozen=True, eq=False)
class Score(Step):
    kind = "score"

    translation: Translation
    references: Text

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        hypotheses = self.translation.lines(root)
        return score(hypotheses, self.references.lines, self.translation.system.tgt)
