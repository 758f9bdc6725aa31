"""Screening tau and lambda by the likelihood of dev references, with one retrieval.

Published values do not carry over, because tau has to follow the scale of a model's keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from adaptmt.corpus.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require, require_positive
from adaptmt.knn import shard
from adaptmt.knn.datastore import Retriever
from adaptmt.knn.mixing import Mixing

LAMBDAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
TAU_FACTORS = tuple(2.0**power for power in range(-6, 3))  # times the median nearest distance
MAX_K = 256
CHUNK = 256


@dataclass(frozen=True)
class FitSettings:
    k: int = 8
    tau: float | None = None  # None is fitted
    lambda_: float | None = None
    candidates: int = 3  # how many settings are then decoded
    dev_limit: int = 500

    def __post_init__(self) -> None:
        require_positive(self, "k", "tau", "candidates", "dev_limit")
        require(self.k <= MAX_K, f"k must be at most {MAX_K}, not {self.k}")
        require(0 <= (self.lambda_ or 0) < 1, "lambda must be from 0 to below 1")


@torch.inference_mode()
def screen(
    translator: Translator, retriever: Retriever, dev: Sequence[Pair], settings: FitSettings
) -> list[Mixing]:
    """The likeliest lambda and the next ones up, each at its likeliest tau.

    Likelihood charges for lambda at every token where retrieval is wrong, but search suffers only
    where the choice changes. So the best BLEU tends to lie at a higher lambda.
    """
    tensors, kept = shard.entries(translator, dev)
    require(bool(kept), "tau and lambda cannot be fitted: no dev pair fits the model.")
    queries = tensors["keys"].float().to(translator.device)
    targets = tensors["values"].long().to(translator.device)[:, None]
    chunks = zip(queries.split(CHUNK), targets.split(CHUNK), strict=True)
    by_model = torch.cat([translator.log_probs(x).gather(1, y) for x, y in chunks]).exp()[:, 0]
    distances, tokens = retriever.search(queries, settings.k)
    correct = tokens == targets

    def likelihood(mixing: Mixing) -> float:
        shares = mixing.shares(distances)
        mixed = (1 - shares.sum(1)) * by_model + (shares * correct).sum(1)
        return float(mixed.clamp(min=1e-30).log().mean())

    # Exact matches, which repetitive text is full of, say nothing about the scale.
    nearest = distances[:, 0][distances[:, 0] > 1e-4 * queries.square().sum(1)]
    scale = float(nearest.median()) if len(nearest) else 1.0
    taus = [settings.tau] if settings.tau else [float(f"{scale * x:.3g}") for x in TAU_FACTORS]
    best = [
        max((Mixing(settings.k, tau, lambda_) for tau in taus), key=likelihood)
        for lambda_ in (LAMBDAS if settings.lambda_ is None else [settings.lambda_])
    ]
    first = min(best.index(max(best, key=likelihood)), max(len(best) - settings.candidates, 0))
    return best[first : first + settings.candidates]
