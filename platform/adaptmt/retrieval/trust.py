"""How far each gated datastore is trusted with a sentence, from its source alone."""

from collections.abc import Sequence

from torch import Tensor

from adaptmt.models.batch import Tokens
from adaptmt.retrieval.sources import Sources

CLOSE_SOURCE = 0.5, 0.8  # a stored source this similar earns trust, typical or not
RIVALRY = 0.3  # a datastore this much less typical than another leaves the sentence to it

Bounds = Sequence[float]  # the values between which trust rises from none to full


def trust(
    datastores: Sequence[tuple[Sources, Bounds]], ranks: Tensor, sentence: Tokens, signature: Tensor
) -> list[float]:
    """Return 0 to 1 for each datastore. It multiplies the odds, and at 0 none is retrieved."""
    typicality = [sources.typicality(sentence, ranks) for sources, _ in datastores]
    alone = [_ramp(x, bounds) for x, (_, bounds) in zip(typicality, datastores, strict=True)]
    best = max((x for x, willing in zip(typicality, alone, strict=True) if willing), default=0.0)
    found = [x * _ramp(y, (best - RIVALRY, best)) for x, y in zip(alone, typicality, strict=True)]
    return [
        each if each == 1 else max(each, _ramp(max(x.closest(signature).values()), CLOSE_SOURCE))
        for each, (x, _) in zip(found, datastores, strict=True)
    ]


def _ramp(value: float, bounds: Bounds) -> float:
    low, high = bounds
    return 1.0 if value >= high else 0.0 if value <= low else (value - low) / (high - low)
