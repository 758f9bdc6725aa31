"""Translating a text, and scoring the result."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from adaptmt.data.text import Pair, Text
from adaptmt.evaluation.scores import p_value, score
from adaptmt.experiments.sharding import shards
from adaptmt.experiments.step import SCRATCH, Part, Step
from adaptmt.experiments.system import System
from adaptmt.storage.files import read_json, read_own_lines, write_json, write_lines
from adaptmt.translation.rendering import COUNTS


def translating_parts(
    write: Callable[[Sequence[str], Path], None], text: Text, folder: Path
) -> list[Part]:
    return [
        Part(folder / f"{number}.txt", partial(write, [text.lines[i] for i in shard]), len(shard))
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
    faithful: bool | None = None  # as users get it, and not the model's bare output

    @property
    def version(self) -> int:
        return 2 if self.faithful else 1

    def path(self, root: Path) -> Path:
        return self.folder(root) / "hypotheses.txt"

    def lines(self, root: Path) -> list[str]:
        return read_own_lines(self.path(root))

    def pairs(self, root: Path) -> list[Pair]:
        return list(zip(self.text.lines, self.lines(root), strict=True))

    def parts(self, root: Path) -> list[Part]:
        engine = self.system.engine(root)
        write = engine.write_renderings if self.faithful else engine.write_translations
        return translating_parts(write, self.text, self.folder(root) / SCRATCH)

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        lines, counts = gather(self.text, self.folder(root) / SCRATCH), {}
        if self.faithful:
            rows = list(map(json.loads, lines))
            lines = [row["text"] for row in rows]
            counts = {name: sum(row[name] for row in rows) for name in COUNTS}
        write_lines(self.path(root), lines)
        return {"lines": len(self.text)} | counts


@dataclass(frozen=True, eq=False)
class Score(Step):
    kind = "score"

    translation: Translation
    references: Text

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        hypotheses = self.translation.lines(root)
        return score(hypotheses, self.references.lines, self.translation.system.tgt)


@dataclass(frozen=True, eq=False)
class Comparison(Step):
    """Whether two systems differ in BLEU, over the lines of one test set or of several."""

    kind = "comparison"

    scores: tuple[Score, ...]
    baselines: tuple[Score, ...]

    def parts(self, root: Path) -> list[Part]:
        ours, theirs = (
            [line for each in scores for line in each.translation.lines(root)]
            for scores in (self.scores, self.baselines)
        )
        references = [line for each in self.scores for line in each.references.lines]
        test = partial(p_value, ours, theirs, references, self.scores[0].translation.system.tgt)
        return [Part(self.folder(root) / SCRATCH / "p.json", partial(_write_result, test))]

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        return {"p_value": read_json(parts[0].target)}


def _write_result(work: Callable[[], Any], path: Path) -> None:
    write_json(path, work())
