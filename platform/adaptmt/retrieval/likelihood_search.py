"""Searching for tau and lambda by the likelihood of dev references, with one retrieval.

Published values do not carry over, because tau has to follow the scale of a model's keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require
from adaptmt.retrieval.forcing import Forced, forced
from adaptmt.retrieval.mixing import Mixing, contributions
from adaptmt.retrieval.retriever import Retriever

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
def likeliest(
    translator: Translator, retriever: Retriever, dev: Sequence[Pair], settings: FitSettings
) -> list[Mixing]:
    """Return the likeliest lambda and the next ones up, each at its likeliest tau.

    Likelihood charges for lambda at every token where retrieval is wrong, but search suffers only
    where the choice changes. So the best BLEU tends to lie at a higher lambda.
    """
    found = _Retrieved(translator, retriever, dev, settings.k)
    lambdas = LAMBDAS if settings.lambda_ is None else [settings.lambda_]
    best = [found.mixing(settings, lambda_) for lambda_ in lambdas]
    peak = best.index(max(best, key=found.likelihood))
    first = min(peak, max(len(best) - settings.candidates, 0))
    return best[first : first + settings.candidates]


class GridScore(NamedTuple):
    likelihood: float  # the mean log-probability of a token of the references
    accuracy: float  # the share of those tokens that are the likeliest


@torch.inference_mode()
def score_grid(
    translator: Translator, retriever: Retriever, dev: Sequence[Pair], grid: Sequence[FitSettings]
) -> list[GridScore]:
    found = _Retrieved(translator, retriever, dev, max(each.k for each in grid))
    mixings = (found.mixing(each, each.lambda_ or 0.0) for each in grid)
    return [GridScore(found.likelihood(each), found.accuracy(each)) for each in mixings]


class _Retrieved:
    """The neighbours of every token of the references. A smaller k takes the nearest of them."""

    def __init__(
        self, translator: Translator, retriever: Retriever, dev: Sequence[Pair], k: int
    ) -> None:
        def columns(chunk: Forced) -> tuple[Tensor, ...]:
            distances, _, tokens = retriever.search(chunk.queries.states, k)
            # The nearest neighbour with a token speaks for all that have it.
            speakers = (tokens[:, :, None] == tokens[:, None, :]).byte().argmax(2)
            top, favourite = chunk.log_probs.max(1, keepdim=True)
            candidates = torch.cat([favourite, tokens], 1)
            unaided = torch.cat([top, chunk.log_probs.gather(1, tokens)], 1).exp()
            hits = candidates == chunk.targets
            return chunk.queries.states, chunk.by_model, distances, speakers, unaided, hits

        examples = list(translator.tokenizer.encode_pairs(dev).values())
        require(bool(examples), "tau and lambda cannot be fitted: no dev pair fits the model.")
        found = map(torch.cat, zip(*map(columns, forced(translator, examples)), strict=True))
        # The last two are for the model's favourite token, and then for each neighbour's.
        queries, self.by_model, self.distances, self.speakers, self.unaided, self.hits = found
        # Exact matches, which repetitive text is full of, say nothing about the scale.
        nearest = self.distances[:, 0][self.distances[:, 0] > 1e-4 * queries.square().sum(1)]
        scale = float(nearest.median()) if len(nearest) else 1.0
        self.taus = [float(f"{scale * factor:.3g}") for factor in TAU_FACTORS]

    def mixing(self, settings: FitSettings, lambda_: float) -> Mixing:
        """Return the mixing with this lambda and the likeliest tau, unless a tau is set."""
        if settings.tau:
            return Mixing(settings.k, settings.tau, lambda_)
        return max((Mixing(settings.k, tau, lambda_) for tau in self.taus), key=self.likelihood)

    def likelihood(self, mixing: Mixing) -> float:
        log_odds = mixing.log_odds(self.distances[:, : mixing.k])
        parts = contributions(self.by_model, self.hits[:, 1 : mixing.k + 1], log_odds)
        return float(parts.logsumexp(1).mean())

    def accuracy(self, mixing: Mixing) -> float:
        odds = mixing.log_odds(self.distances[:, : mixing.k]).exp()
        mixed = self.unaided.scatter_add(1, self.speakers[:, : mixing.k] + 1, odds)
        return float(self.hits.gather(1, mixed.argmax(1, keepdim=True)).float().mean())
