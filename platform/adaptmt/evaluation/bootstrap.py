"""The one significance test, paired bootstrap resampling, and intervals from its resamples.

It draws the resamples that sacreBLEU draws, so on one test set it gives sacreBLEU's p-value.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU

SAMPLES, SEED = 1000, 12345
ORDERS = 4  # of n-grams

Resampled = NDArray[np.float64]  # a score on the test set as it is, and then on each resample


class Bootstrap:
    """Every system gets the same resamples of a test set, so their differences are paired."""

    def __init__(self, references: Sequence[str], tokenizer: str) -> None:
        self._references, count = references, len(references)
        self._bleu = BLEU(tokenize=tokenizer, force=True, effective_order=True)
        self._statistics = cache(self._count)  # systems agree on many lines
        drawn = np.random.default_rng(SEED).choice(count, (SAMPLES, count))
        self.weights = np.array([np.ones(count), *(np.bincount(x, minlength=count) for x in drawn)])

    def resampled(self, hypotheses: Sequence[str]) -> Resampled:
        pairs = zip(hypotheses, self._references, strict=True)
        return _bleu(self.weights @ np.array([self._statistics(*pair) for pair in pairs]))

    def _count(self, hypothesis: str, reference: str) -> list[int]:
        found = self._bleu.sentence_score(hypothesis, [reference])
        return [found.sys_len, found.ref_len, *found.counts, *found.totals]


def interval(scores: Resampled) -> tuple[float, float]:
    """Return the bounds of the middle 95% of the resamples."""
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    return float(low), float(high)


def p_value(ours: Resampled, theirs: Resampled) -> float:
    """sacreBLEU would call two systems with equal scores the most different. Here they get 1."""
    actual, resampled = (gaps := np.abs(ours - theirs))[0], gaps[1:]
    larger = int((resampled - resampled.mean() > actual).sum())
    return (larger + 1) / (SAMPLES + 1) if actual else 1.0


def _bleu(sums: np.ndarray) -> np.ndarray:
    """Apply sacreBLEU's formula and smoothing to all the resamples at once."""
    length, wanted, (matches, totals) = sums[:, 0], sums[:, 1], np.split(sums[:, 2:], [ORDERS], 1)
    smoothed = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(1))
    precision = np.exp(np.log(smoothed / totals.clip(1)).mean(1))
    brevity = np.exp((1 - wanted / length.clip(1)).clip(max=0))
    return 100 * brevity * precision * (matches.any(1) & totals.all(1))
