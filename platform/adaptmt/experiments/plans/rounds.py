"""Stopping Iter-kNNMT's rounds once dev stops improving."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adaptmt.experiments.steps.translation import Score
from adaptmt.experiments.store import Store, summary_of
from adaptmt.experiments.system import System


class Verdict(NamedTuple):
    last: int  # the last round that is known to be worth running, from 1
    kept: int | None  # None until that round has been checked


@dataclass(frozen=True)
class Rounds:
    systems: Sequence[System]
    checks: Sequence[Score] = ()  # each one's dev score. Without them, all run and the last is kept
    patience: int = 1  # how many in a row may fail to beat the best

    def verdict(self, store: Store) -> Verdict:
        """It follows from finished scores alone, so a resumed job decides the same."""
        bleu: dict[int, float] = {}
        last = best = len(self.systems)
        for last, check in enumerate(self.checks, 1):
            if not store.is_done(check):
                return Verdict(last, None)
            bleu[last] = summary_of(check, store.root)["bleu"]
            best = max(bleu, key=bleu.__getitem__)
            if last - best >= self.patience:
                break
        return Verdict(last, best)
