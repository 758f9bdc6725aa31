"""The one significance test, paired bootstrap resampling, and intervals from its resamples.

It draws the resamples that sacreBLEU draws, so on one test set it gives sacreBLEU's p-value.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import BLEU

from adaptmt.evaluation.scores import metric_named

SAMPLES, SEED = 1000, 12345
SIGNIFICANT = 0.05
ORDERS = 4  # of n-grams

Resampled = NDArray[np.float64]  # a score on the test set as it is, and then on each resample


class Bootstrap:
    """Every system gets the same resamples of a test set, so their differences are paired."""

    def __init__(
        self,
        references: Sequence[str],
        tokenizer: str,
        metric: str = "bleu",
        more_references: Sequence[Sequence[str]] = (),
    ) -> None:
        self._references, count = [*zip(references, *more_references, strict=True)], len(references)
        self._metric: Any = metric_named(metric, tokenizer)
        self._statistics = cache(self._count)  # systems agree on many lines
        drawn = np.random.default_rng(SEED).choice(count, (SAMPLES, count))
        self.weights = np.array([np.ones(count), *(np.bincount(x, minlength=count) for x in drawn)])

    def resampled(self, hypotheses: Sequence[str]) -> Resampled:
        pairs = zip(hypotheses, self._references, strict=True)
        sums = self.weights @ np.array([self._statistics(*pair) for pair in pairs])
        if isinstance(self._metric, BLEU):
            return _bleu(sums)
        return np.array([self._metric._compute_score_from_stats(x).score for x in sums.tolist()])

    def _count(self, hypothesis: str, references: tuple[str, ...]) -> list[float]:
        return self._metric._extract_corpus_statistics([hypothesis], [[x] for x in references])[0]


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
