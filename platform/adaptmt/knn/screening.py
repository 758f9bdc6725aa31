"""Screening tau and lambda by the likelihood of dev references, with one retrieval.

Published values do not carry over, because tau has to follow the scale of a model's keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from adaptmt.corpus.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require
from adaptmt.knn.forcing import forced
from adaptmt.knn.mixing import Mixing, contributions
from adaptmt.knn.retriever import Retriever

LAMBDAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
TAU_FACTORS = tuple(2.0**power for power in range(-6, 3))  # times the median nearest distance


@dataclass(frozen=True)
class FitSettings:
    k: int = 8
    tau: float | None = None  # None is fitted
    lambda_: float | None = None
    candidates: int = 3  # how many settings are then decoded
    dev_limit: int = 500


@torch.inference_mode()
def screen(
    translator: Translator, retriever: Retriever, dev: Sequence[Pair], settings: FitSettings
) -> list[Mixing]:
    """The likeliest lambda and the next ones up, each at its likeliest tau.

    Likelihood charges for lambda at every token where retrieval is wrong, but search suffers only
    where the choice changes. So the best BLEU tends to lie at a higher lambda.
    """
    examples = list(translator.vocabulary.encode_pairs(dev).values())
    require(bool(examples), "tau and lambda cannot be fitted: no dev pair fits the model.")
    chunks = [(x.queries.states, x.by_model, x.targets) for x in forced(translator, examples)]
    queries, by_model, targets = map(torch.cat, zip(*chunks, strict=True))
    distances, _, tokens = retriever.search(queries, settings.k)

    def likelihood(mixing: Mixing) -> float:
        parts = contributions(by_model, tokens == targets, mixing.log_odds(distances))
        return float(parts.logsumexp(1).mean())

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
