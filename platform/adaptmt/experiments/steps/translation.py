"""Translating a text, and scoring the result."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from adaptmt.corpus.text import Text
from adaptmt.evaluation.scores import score
from adaptmt.experiments.sharding import shards
from adaptmt.experiments.step import SCRATCH, Part, Step
from adaptmt.experiments.system import System
from adaptmt.files import read_own_lines, write_lines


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
        engine = self.system.engine(root)
        return [
            Part(
                self.folder(root) / SCRATCH / f"{number:05}.txt",
                partial(engine.write_translations, [self.text.lines[i] for i in shard]),
                len(shard),
            )
            for number, shard in enumerate(shards(self.text.lines))
        ]

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        found: dict[int, str] = {}
        for part, shard in zip(parts, shards(self.text.lines), strict=True):
            found.update(zip(shard, read_own_lines(part.target), strict=True))
        write_lines(self.path(root), (found[index] for index in range(len(self.text))))
        return {"lines": len(self.text)}


@dataclass(frozen=True, eq=False)
class Score(Step):
    kind = "score"

    translation: Translation
    references: Text

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        hypotheses = self.translation.lines(root)
        return score(hypotheses, self.references.lines, self.translation.system.tgt)
