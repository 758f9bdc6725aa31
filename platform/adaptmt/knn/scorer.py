"""Retrieval as a scorer wrapped around the model's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.search import Queries
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.knn.datastore import Datastore
from adaptmt.knn.gate import Gate, evidence
from adaptmt.knn.mixing import Mixing, mix
from adaptmt.knn.retriever import Retriever
from adaptmt.knn.sources import signatures
from adaptmt.knn.trust import trust
from adaptmt.models.batch import Tokens


class Votes(NamedTuple):
    """One store's neighbours. The tensors are [queries, k]."""

    retriever: Retriever
    ids: Tensor
    tokens: Tensor
    log_odds: Tensor


@dataclass(frozen=True)
class RetrievalScorer:
    translator: Translator
    stores: Sequence[tuple[Retriever, Mixing | Gate]]

    def __call__(self, sources: Sequence[Tokens]) -> Callable[[Queries], Tensor]:
        if not self.stores:
            return self.translator.scorer(sources)
        poll = Poll(self, sources)

        def score(queries: Queries) -> Tensor:
            log_probs = self.translator.log_probs(queries.states)
            votes = poll(queries, log_probs)
            return mix(log_probs, *pooled(votes)) if votes else log_probs

        return score

    def matches(self, lines: Sequence[str]) -> list[tuple[str, str]]:
        """Lines, each with a stored source that is much like it."""
        vocabulary = self.translator.vocabulary
        encoded = map(vocabulary.without_signals, vocabulary.encode_sources(lines))
        sentences = dict(zip(lines, encoded, strict=True))
        return [match for store, _ in self.stores for match in store.matches(sentences).items()]


def weigher_of(datastore: Datastore, device: torch.device) -> Mixing | Gate:
    if datastore.gate:
        return Gate.load(datastore.gate, device)
    if datastore.mixing is None:
        raise AdaptmtError("an `index` step is not yet a datastore: it has no gate and no lambda.")
    return datastore.mixing


def pooled(votes: Sequence[Votes]) -> tuple[Tensor, Tensor]:
    """The tokens and the log odds of every store, side by side."""
    return torch.cat([x.tokens for x in votes], 1), torch.cat([x.log_odds for x in votes], 1)


class Poll:
    """Asks the stores about one batch of sources."""

    def __init__(self, scorer: RetrievalScorer, sources: Sequence[Tokens]) -> None:
        translator, stores = scorer.translator, scorer.stores
        sentences = [translator.vocabulary.without_signals(each) for each in sources]
        self._signatures = signatures(sentences).to(translator.device)
        self._fixed = [(store, each) for store, each in stores if isinstance(each, Mixing)]
        self._gated = [(store, each) for store, each in stores if isinstance(each, Gate)]
        known = [(store.sources, gate.typical.tolist()) for store, gate in self._gated]
        trusted = [trust(known, *each) for each in zip(sentences, self._signatures, strict=True)]
        self._trust = torch.tensor(trusted, device=translator.device)  # [sentences, stores]

    def __call__(self, queries: Queries, log_probs: Tensor) -> list[Votes]:
        return self._fixed_votes(queries.states) + self._gated_votes(queries, log_probs)

    def _fixed_votes(self, states: Tensor) -> list[Votes]:
        """These cannot back off, so each token is left to the one that holds its nearest key."""
        if not any(mixing.lambda_ for _, mixing in self._fixed):
            return []
        found = [store.search(states, mixing.k) for store, mixing in self._fixed]
        winner, votes = torch.stack([each.distances[:, 0] for each in found]).argmin(0), []
        for number, ((store, mixing), each) in enumerate(zip(self._fixed, found, strict=True)):
            distances = each.distances.masked_fill((winner != number)[:, None], torch.inf)
            votes.append(Votes(store, each.ids, each.tokens, mixing.log_odds(distances)))
        return votes

    def _gated_votes(self, queries: Queries, log_probs: Tensor) -> list[Votes]:
        votes, confidence = [], None
        for number, (store, gate) in enumerate(self._gated):
            trusted = self._trust[queries.sentences, number]
            rows = trusted.nonzero()[:, 0]
            if not len(rows):
                continue
            confidence = log_probs.amax(1) if confidence is None else confidence
            states, prefixes, sentences = (each[rows] for each in queries)
            found = store.search(states, int(gate.k))
            by_model, signed = log_probs[rows[:, None], found.tokens], self._signatures[sentences]
            told = evidence(store, found, by_model, confidence[rows], prefixes, signed)
            log_odds = gate(told, found.distances.isinf()) + trusted[rows, None].log()
            columns = (found.ids, 0), (found.tokens, 0), (log_odds, -torch.inf)
            shape = len(log_probs), log_odds.size(1)
            votes.append(
                Votes(store, *(x.new_full(shape, y).index_copy_(0, rows, x) for x, y in columns))
            )
        return votes
