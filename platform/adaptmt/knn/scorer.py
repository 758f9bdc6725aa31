"""Retrieval as a scorer wrapped around the model's."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from adaptmt.decoding.search import Scorer
from adaptmt.knn.datastore import Retriever
from adaptmt.knn.mixing import Mixing, Neighbours


@dataclass(frozen=True)
class RetrievalScorer:
    """With several stores, each token is left to the one that holds its nearest key."""

    model: Scorer
    stores: Sequence[tuple[Retriever, Mixing]]

    def __call__(self, states: Tensor) -> Tensor:
        log_probs = self.model(states)
        if not any(mixing.lambda_ for _, mixing in self.stores):
            return log_probs
        found = [retriever.search(states, mixing.k) for retriever, mixing in self.stores]
        winner = torch.stack([each.distances[:, 0] for each in found]).argmin(0)
        for number, ((_, mixing), each) in enumerate(zip(self.stores, found, strict=True)):
            distances = each.distances.masked_fill((winner != number)[:, None], torch.inf)
            log_probs = mixing.mix(log_probs, Neighbours(distances, each.tokens))
        return log_probs
