"""Which beams are not worth computing.

Most of a beam is spent on variants that differ from a better one by an early word, and have since
rejoined its wording. They go on alike, so they hardly ever catch up.
"""

import torch
from torch import Tensor

SHARED_TOKENS = 2  # two beams have rejoined if one ends in as many tokens of the other
MAX_LAG = 4  # and is at most this far behind it in the text
# As multiples of the margin. A beam that outlasts a finished one gains from the length penalty.
BEHIND_REJOINED, BEHIND_FINISHED = 0.2, 2.0


def hopeless(scores: Tensor, prefixes: Tensor, finished: Tensor, margin: Tensor) -> Tensor:
    """Return a mask of [sentences, beams], for log-probabilities in falling order.

    `finished` is what a beam would need to tie with the best finished hypothesis. It and `margin`
    are [sentences, 1].
    """
    behind = (scores < scores[:, :1] - margin) | (scores < finished - BEHIND_FINISHED * margin)
    if prefixes.size(2) < SHARED_TOKENS:
        return behind
    windows = prefixes[..., -SHARED_TOKENS - MAX_LAG :].unfold(2, SHARED_TOKENS, 1)
    trails = (windows[:, :, None, -1:] == windows[:, None]).all(-1).any(-1)  # [.., beam, other]
    outscored = scores[..., None] < (scores - BEHIND_REJOINED * margin)[:, None]
    return behind | torch.any((trails | trails.mT) & outscored, -1)
