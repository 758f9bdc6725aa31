"""Stopping Iter-kNNMT's rounds once dev stops improving."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adaptmt.methods.shared.system import System
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step


class Verdict(NamedTuple):
    last: int  # the last round that is known to be worth running, from 1
    kept: int | None  # None until that round has been checked


@dataclass(frozen=True)
class Rounds:
    systems: Sequence[System]
    checks: Sequence[Step] = ()  # each one's dev score. Without them, all run and the last is kept
    patience: int = 1  # how many in a row may fail to beat the best

    def unfold(self, store: ArtifactStore) -> Generator[Sequence[Step], None, int]:
        """Ask a scheduler for one check after another, and return the round that is kept."""
        asked = 0
        while (verdict := self.verdict(store)).last > asked and self.checks:
            yield self.checks[: (asked := verdict.last)]
        return verdict.kept or verdict.last

    def verdict(self, store: ArtifactStore) -> Verdict:
        """It follows from finished scores alone, so a resumed job decides the same."""
        bleu: dict[int, float] = {}
        last = best = len(self.systems)
        for last, check in enumerate(self.checks, 1):
            if not store.is_done(check):
                return Verdict(last, None)
            bleu[last] = store.summary(check)["bleu"]
            best = max(bleu, key=bleu.__getitem__)
            if last - best >= self.patience:
                break
        return Verdict(last, best)
