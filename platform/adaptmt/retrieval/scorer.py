"""Retrieval as a scorer wrapped around the model's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.scoring import Queries
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.models.batch import Tokens, sent_to
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.gate import Gate, Likeness, evidence
from adaptmt.retrieval.mixing import Mixing, mix
from adaptmt.retrieval.near_matches import new_probability, yielding
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.sources import signatures
from adaptmt.retrieval.substitutions import Substitutions
from adaptmt.retrieval.trust import trust

# Cautious retrieval votes only for tokens of this log-probability, and outvotes no sure model.
PLAUSIBLE, MOST_CAUTIOUS_LOG_ODDS = -3.0, 0.5
PLAUSIBLE_DIGIT = -2.0  # a model copies numbers well, so no neighbour can bring one that it doubts
TRUSTS_KEPT = 1024


class Votes(NamedTuple):
    """One datastore's neighbours. The tensors are [queries, k]."""

    retriever: Retriever
    ids: Tensor
    tokens: Tensor
    log_odds: Tensor


@dataclass(frozen=True, eq=False)
class RetrievalScorer:
    translator: Translator
    datastores: Sequence[tuple[Retriever, Mixing | Gate]]
    cautious: bool = False  # for a second try

    def __post_init__(self) -> None:
        if self.datastores:  # or each forked process would work these out again
            tokenizer = self.translator.tokenizer
            _ = tokenizer.source_ranks, tokenizer.digit_tokens, self.substitutions

    @cached_property
    def substitutions(self) -> dict[Retriever, Substitutions]:
        gated = (x for x, weigher in self.datastores if isinstance(weigher, Gate))
        return {each: Substitutions(each, self.translator.tokenizer) for each in gated}

    @cached_property
    def trust_in(self) -> Callable[[tuple[int, ...]], list[float]]:
        """It is cached, since a batch that is refilled asks again about its older sentences."""
        ranks, device = self.translator.tokenizer.source_ranks, self.translator.device
        gated = [(x.sources, gate) for x, gate in self.datastores if isinstance(gate, Gate)]
        known = [(sources, gate.bounds(sources, ranks)) for sources, gate in gated]

        @lru_cache(TRUSTS_KEPT)
        def trust_in(sentence: tuple[int, ...]) -> list[float]:
            return trust(known, ranks, [*sentence], signatures([[*sentence]])[0].to(device))

        return trust_in

    def __call__(self, sources: Sequence[Tokens]) -> Callable[[Queries], Tensor]:
        if not self.datastores:
            return self.translator.scorer(sources)
        poll = Poll(self, sources)

        def score(queries: Queries) -> Tensor:
            log_probs = self.translator.log_probs(queries.states)
            votes = poll(queries, log_probs)
            return mix(log_probs, *pooled(votes)) if votes else log_probs

        return score


def weigher_of(datastore: Datastore, device: torch.device) -> Mixing | Gate:
    if datastore.gate:
        return Gate.load(datastore.gate, device)
    if datastore.mixing is None:
        raise AdaptmtError("an `index` step is not yet a datastore: it has no gate and no lambda.")
    return datastore.mixing


def pooled(votes: Sequence[Votes]) -> tuple[Tensor, Tensor]:
    """Return the tokens and the log odds of every datastore, side by side."""
    return torch.cat([x.tokens for x in votes], 1), torch.cat([x.log_odds for x in votes], 1)


def _digit_mask(translator: Translator) -> Tensor:
    mask = torch.zeros(translator.network.head.output.out_features, dtype=torch.bool)
    digits = translator.tokenizer.digit_tokens
    return sent_to(translator.device, mask.index_fill_(0, digits[digits < len(mask)], True))


class Poll:
    """It asks the datastores about one batch of sources."""

    def __init__(self, scorer: RetrievalScorer, sources: Sequence[Tokens]) -> None:
        translator, datastores = scorer.translator, scorer.datastores
        self._translator, self._cautious = translator, scorer.cautious
        self._has_digit, self._substitutions = _digit_mask(translator), scorer.substitutions
        sentences = [translator.tokenizer.without_signals(each) for each in sources]
        self._signatures = signatures(sentences).to(translator.device)
        self._inputs = [*map(translator.tokenizer.letters_of, sentences)]
        self._fixed = [
            (datastore, each) for datastore, each in datastores if isinstance(each, Mixing)
        ]
        self._gated = [
            (datastore, each) for datastore, each in datastores if isinstance(each, Gate)
        ]
        trusted = [scorer.trust_in(tuple(each)) for each in sentences]
        self._trust = torch.tensor(trusted, device=translator.device)  # [sentences, datastores]

    def __call__(self, queries: Queries, log_probs: Tensor) -> list[Votes]:
        votes = self._fixed_votes(queries.states) + self._gated_votes(queries, log_probs)
        return [self._restrained(each, log_probs) for each in votes] if self._cautious else votes

    def _restrained(self, votes: Votes, log_probs: Tensor) -> Votes:
        excess = (votes.log_odds.logsumexp(1, keepdim=True) - MOST_CAUTIOUS_LOG_ODDS).clamp(min=0)
        barred = log_probs.gather(1, votes.tokens) < PLAUSIBLE
        return votes._replace(log_odds=(votes.log_odds - excess).masked_fill(barred, -torch.inf))

    def _fixed_votes(self, states: Tensor) -> list[Votes]:
        """These cannot back off, so each token is left to the one that holds its nearest key."""
        if not any(mixing.lambda_ for _, mixing in self._fixed):
            return []
        found = [datastore.search(states, mixing.k) for datastore, mixing in self._fixed]
        winner, votes = torch.stack([each.distances[:, 0] for each in found]).argmin(0), []
        for number, ((datastore, mixing), each) in enumerate(zip(self._fixed, found, strict=True)):
            distances = each.distances.masked_fill((winner != number)[:, None], torch.inf)
            votes.append(Votes(datastore, each.ids, each.tokens, mixing.log_odds(distances)))
        return votes

    def _gated_votes(self, queries: Queries, log_probs: Tensor) -> list[Votes]:
        votes, confidence, new = list[Votes](), None, log_probs.new_zeros(len(log_probs))
        for number, (datastore, gate) in enumerate(self._gated):
            trusted = self._trust[queries.sentences, number]
            rows = trusted.nonzero()[:, 0]
            if not len(rows):
                continue
            confidence = log_probs.amax(1) if confidence is None else confidence
            states, prefixes, sentences = (each[rows] for each in queries)
            found = datastore.search(states, int(gate.k))
            likeness = Likeness.of(datastore, found, prefixes, self._signatures[sentences])
            by_model = log_probs[rows[:, None], found.tokens]
            told = evidence(found, likeness, by_model, confidence[rows], datastore.eos)
            log_odds = gate(told, found.distances.isinf()) + trusted[rows, None].log()
            here = new_probability(
                self._translator, datastore, found, likeness, log_odds, log_probs, rows
            )
            new = torch.maximum(new, here)
            barred = self._substitutions[datastore].among(
                found, log_odds, by_model, sentences, self._inputs
            )
            barred |= self._has_digit[found.tokens] & (by_model < PLAUSIBLE_DIGIT)
            log_odds.masked_fill_(barred, -torch.inf)
            columns = (found.ids, 0), (found.tokens, 0), (log_odds, -torch.inf)
            shape = len(log_probs), log_odds.size(1)
            votes.append(
                Votes(
                    datastore, *(x.new_full(shape, y).index_copy_(0, rows, x) for x, y in columns)
                )
            )
        change = yielding(pooled(votes)[1], new, self._cautious) if votes else 0.0
        return [each._replace(log_odds=each.log_odds + change) for each in votes]
