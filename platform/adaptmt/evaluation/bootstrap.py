"""Confidence intervals for BLEU, from resampled test sentences."""

import zlib
from collections.abc import Sequence
from functools import cache

import numpy as np
from sacrebleu.metrics import BLEU

SAMPLES = 1000
ORDERS = 4  # of n-grams


class Bootstrap:
    """Every system gets the same resamples of a test set, so their differences are paired."""

    def __init__(self, references: Sequence[str], tokenizer: str) -> None:
        self._references, count = references, len(references)
        self._bleu = BLEU(tokenize=tokenizer, force=True, effective_order=True)
        self._statistics = cache(self._count)  # systems agree on many lines
        chance = np.random.default_rng(zlib.crc32("\n".join(references).encode()))
        self.draws = chance.multinomial(count, [1 / count] * count, SAMPLES).astype(float)

    def samples(self, hypotheses: Sequence[str]) -> np.ndarray:
        pairs = zip(hypotheses, self._references, strict=True)
        return _bleu(self.draws @ np.array([self._statistics(*pair) for pair in pairs]))

    def _count(self, hypothesis: str, reference: str) -> list[int]:
        found = self._bleu.sentence_score(hypothesis, [reference])
        return [found.sys_len, found.ref_len, *found.counts, *found.totals]


def interval(samples: np.ndarray) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(low), float(high)


def _bleu(sums: np.ndarray) -> np.ndarray:
    """sacreBLEU's formula and smoothing, for all the resamples at once."""
    length, wanted, (matches, totals) = sums[:, 0], sums[:, 1], np.split(sums[:, 2:], [ORDERS], 1)
    smoothed = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(1))
    precision = np.exp(np.log(smoothed / totals.clip(1)).mean(1))
    brevity = np.exp((1 - wanted / length.clip(1)).clip(max=0))
    return 100 * brevity * precision * (matches.any(1) & totals.all(1))
