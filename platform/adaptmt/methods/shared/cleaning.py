"""The step that finds a domain's bad training pairs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from adaptmt.data.cleaning import COPIED, LOPSIDED, lopsided
from adaptmt.data.formatting import without_formatting
from adaptmt.data.locales import plain
from adaptmt.data.text import Bitext, Corpus, Pair
from adaptmt.errors import require
from adaptmt.methods.shared.engine import Engine
from adaptmt.methods.shared.sharding import shards
from adaptmt.methods.shared.system import System
from adaptmt.methods.shared.translation import gather
from adaptmt.storage.files import read_json_lines, write_json_lines
from adaptmt.training.misalignment import are_aligned
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

if TYPE_CHECKING:
    from adaptmt.data.domain import Domain

BAD_PAIRS = "bad_pairs.jsonl"
FOREIGN, MISALIGNED = "in another language", "misaligned"
# A model that recognises fewer pairs than this does not know the languages well enough to judge.
MIN_ALIGNED_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Cleaning(Step):
    """Its artifact holds the bad pairs' numbers, and none of their text."""

    kind = "cleaning"

    judge: System
    pairs: Bitext
    domain: Domain = field(compare=False)

    def bad_pairs(self, store: ArtifactStore) -> dict[Pair, str]:
        """Return each bad pair with the reason."""
        sources, targets = self.pairs.sources.lines, self.pairs.targets.lines
        rows = read_json_lines(store.file(self, BAD_PAIRS))
        return {(sources[i], targets[i]): row["reason"] for row in rows for i in row["pairs"]}

    def tasks(self, store: ArtifactStore) -> list[Task]:
        sources, targets = self.pairs.sources.lines, self.pairs.targets.lines
        work = partial(faults_of, self.judge.engine(store))
        return [
            Task(partial(work, [(sources[i], targets[i]) for i in each]))
            for each in shards(sources)
        ]

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        faults = gather(self.pairs.sources, results)
        if faults.count(None) < MIN_ALIGNED_SHARE * (faults.count(None) + faults.count(MISALIGNED)):
            faults = [None if each == MISALIGNED else each for each in faults]
        sides = self.pairs.sources.lines, self.pairs.targets.lines
        for index in lopsided(np.array([list(map(len, each)) for each in sides]).T):
            faults[index] = LOPSIDED
        found = {
            reason: [index for index, each in enumerate(faults) if each == reason]
            for reason in sorted(set(faults) - {None})
        }
        counts = {reason: len(each) for reason, each in found.items()}
        require(
            None in faults,
            f"{self.domain.files.path('train', 0)}: no training pairs are left, with "
            f"{', '.join(f'{count:,} {reason}' for reason, count in counts.items())}. To learn "
            "them all the same, set train.clean=false.",
        )
        rows = [{"reason": reason, "pairs": each} for reason, each in found.items()]
        write_json_lines(store.location(self).local / BAD_PAIRS, rows)
        return {"bad_pairs": counts}


def cleaned(
    corpora: Sequence[Corpus], cleanings: Iterable[Cleaning], store: ArtifactStore
) -> tuple[Corpus, ...]:
    """Return the corpora without the pairs that the steps have found bad, in their directions."""
    bad: dict[tuple[str, str], set[Pair]] = {}
    for each in cleanings:
        bad.setdefault((each.judge.src, each.judge.tgt), set()).update(each.bad_pairs(store))

    def without(corpus: Corpus) -> Corpus:
        if not (unwanted := bad.get(corpus[:2])):
            return corpus
        return corpus._replace(pairs=Bitext.of(x for x in corpus.pairs if x not in unwanted))

    return tuple(each for each in map(without, corpora) if each.pairs)


def faults_of(engine: Engine, pairs: Sequence[Pair]) -> list[str | None]:
    """Return what is wrong with each pair, as far as that shows without the whole corpus."""
    from adaptmt.data.language_id import is_foreign  # a GPU image that only trains may lack it

    texts = [(without_formatting(source), without_formatting(target)) for source, target in pairs]
    # Between two varieties of one language, a copy is often the right translation.
    may_copy = plain(engine.src) == plain(engine.tgt)

    def fault(pair: Pair, is_aligned: bool) -> str | None:
        if pair[0] == pair[1] and not may_copy:
            return COPIED
        if is_foreign(pair[0], engine.src) or is_foreign(pair[1], engine.tgt):
            return FOREIGN
        return None if is_aligned else MISALIGNED

    aligned = are_aligned(texts, engine.float_translator)
    return [fault(*each) for each in zip(texts, aligned, strict=True)]
