"""Retrieval as a scorer wrapped around the model's."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Self

import torch
from torch import Tensor

from adaptmt.decoding.scoring import Queries
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.models.batch import Tokens
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.gate import Gate
from adaptmt.retrieval.gated_votes import GatedDatastores
from adaptmt.retrieval.mixing import Mixing, mix
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.votes import Votes, fixed_votes, pooled

# Cautious retrieval votes only for tokens of this log-probability, and outvotes no sure model.
PLAUSIBLE, MOST_CAUTIOUS_LOG_ODDS = -3.0, 0.5


class RetrievalScorer:
    def __init__(
        self, translator: Translator, datastores: Sequence[tuple[Retriever, Mixing | Gate]]
    ) -> None:
        self.translator, self.datastores, self._cautious = translator, datastores, False
        self._fixed = [(x, weigher) for x, weigher in datastores if isinstance(weigher, Mixing)]
        gated = [(x, weigher) for x, weigher in datastores if isinstance(weigher, Gate)]
        self._gated = GatedDatastores(translator, gated) if gated else None

    def cautious(self) -> Self:
        """Return the scorer of a second try, which shares this one's caches."""
        other = copy(self)
        other._cautious = True
        return other

    def __call__(self, sources: Sequence[Tokens]) -> Callable[[Queries], Tensor]:
        if not self.datastores:
            return self.translator.scorer(sources)
        poll = self.poll(sources)

        def score(queries: Queries) -> Tensor:
            log_probs = self.translator.log_probs(queries.states)
            votes = poll(queries, log_probs)
            return mix(log_probs, *pooled(votes)) if votes else log_probs

        return score

    def poll(self, sources: Sequence[Tokens]) -> Callable[[Queries, Tensor], list[Votes]]:
        """Return a function that asks the datastores, given the model's log-probabilities."""
        gated = self._gated
        inputs = gated.inputs(sources) if gated and sources else None

        def poll(queries: Queries, log_probs: Tensor) -> list[Votes]:
            votes = fixed_votes(self._fixed, queries.states)
            if gated and inputs:
                votes += gated.votes(inputs, queries, log_probs, self._cautious)
            return [_restrained(each, log_probs) for each in votes] if self._cautious else votes

        return poll


def weigher_of(datastore: Datastore, device: torch.device) -> Mixing | Gate:
    if datastore.gate:
        return Gate.load(datastore.gate, device)
    if datastore.mixing is None:
        raise AdaptmtError("an `index` step is not yet a datastore: it has no gate and no lambda.")
    return datastore.mixing


def _restrained(votes: Votes, log_probs: Tensor) -> Votes:
    excess = (votes.log_odds.logsumexp(1, keepdim=True) - MOST_CAUTIOUS_LOG_ODDS).clamp(min=0)
    barred = log_probs.gather(1, votes.tokens) < PLAUSIBLE
    return votes._replace(log_odds=(votes.log_odds - excess).masked_fill(barred, -torch.inf))
