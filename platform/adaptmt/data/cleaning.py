"""Signs of a bad pair that need no model. `data check` reports them, and training obeys them."""

import numpy as np
from numpy.typing import NDArray

COPIED, LOPSIDED = "the same on both sides", "with very unequal lengths"
LOPSIDED_RATIO, SLACK_CHARACTERS = 3, 15


def lopsided(lengths: NDArray) -> NDArray:
    """Return the rows of [pairs, 2] lengths that differ far more than is usual in the corpus.

    The corpus's own ratio is the measure, since some scripts need far fewer characters.
    """
    if not len(lengths) or not lengths.all():
        return np.empty(0, int)
    medians = np.median(lengths, 0)
    scaled = lengths.astype(np.float32) * (medians.max() / medians).astype(np.float32)
    scaled += SLACK_CHARACTERS
    return np.flatnonzero(scaled.max(1) > LOPSIDED_RATIO * scaled.min(1))
