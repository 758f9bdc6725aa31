"""The votes of datastores that have gates, after the guards have had their say."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.scoring import Queries
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Tokens, sent_to
from adaptmt.retrieval.gate import Gate, Likeness, evidence
from adaptmt.retrieval.near_matches import new_probability, yielding
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.sources import Sources, signatures
from adaptmt.retrieval.substitutions import Substitutions
from adaptmt.retrieval.trust import Bounds, trust
from adaptmt.retrieval.votes import Votes, pooled

PLAUSIBLE_DIGIT = -2.0  # a model copies numbers well, so no neighbour can bring one that it doubts
SOURCES_KEPT = 4096


class Inputs(NamedTuple):
    """What the gates and the guards know of a batch of sources."""

    signatures: Tensor  # [sentences, hashes]
    trust: Tensor  # [sentences, datastores]
    letters: Sequence[str]


class GatedDatastores:
    """It works out at once what it can, or each forked process would do so again."""

    def __init__(self, translator: Translator, gated: Sequence[tuple[Retriever, Gate]]) -> None:
        self._translator, self._has_digit = translator, _digit_mask(translator)
        tokenizer = translator.tokenizer
        self._datastores = [(x, gate, Substitutions(x, tokenizer)) for x, gate in gated]
        known = [(x.sources, gate.bounds(x.sources, tokenizer.source_ranks)) for x, gate in gated]
        # A batch that is refilled asks again about its older sentences.
        self._described = lru_cache(SOURCES_KEPT)(partial(_described, translator, known))

    def inputs(self, sources: Sequence[Tokens]) -> Inputs:
        described = (self._described(tuple(each)) for each in sources)
        signed, trusted, letters = zip(*described, strict=True)
        device = self._translator.device
        return Inputs(torch.stack(signed), torch.tensor(trusted, device=device), letters)

    def votes(
        self, inputs: Inputs, queries: Queries, log_probs: Tensor, cautious: bool
    ) -> list[Votes]:
        votes, confidence, new = list[Votes](), None, log_probs.new_zeros(len(log_probs))
        for number, (datastore, gate, substitutions) in enumerate(self._datastores):
            trusted = inputs.trust[queries.sentences, number]
            rows = trusted.nonzero()[:, 0]
            if not len(rows):
                continue
            confidence = log_probs.amax(1) if confidence is None else confidence
            states, prefixes, sentences = (each[rows] for each in queries)
            found = datastore.search(states, int(gate.k))
            likeness = Likeness.of(datastore, found, prefixes, inputs.signatures[sentences])
            by_model = log_probs[rows[:, None], found.tokens]
            told = evidence(found, likeness, by_model, confidence[rows], datastore.eos)
            log_odds = gate(told, found.distances.isinf()) + trusted[rows, None].log()
            here = new_probability(
                self._translator, datastore, found, likeness, log_odds, log_probs, rows
            )
            new = torch.maximum(new, here)
            barred = substitutions.among(found, log_odds, by_model, sentences, inputs.letters)
            barred |= self._has_digit[found.tokens] & (by_model < PLAUSIBLE_DIGIT)
            log_odds.masked_fill_(barred, -torch.inf)
            columns = (found.ids, 0), (found.tokens, 0), (log_odds, -torch.inf)
            shape = len(log_probs), log_odds.size(1)
            padded = (x.new_full(shape, y).index_copy_(0, rows, x) for x, y in columns)
            votes.append(Votes(datastore, *padded))
        change = yielding(pooled(votes)[1], new, cautious) if votes else 0.0
        return [each._replace(log_odds=each.log_odds + change) for each in votes]


def _described(
    translator: Translator, known: Sequence[tuple[Sources, Bounds]], source: tuple[int, ...]
) -> tuple[Tensor, list[float], str]:
    """Return one source's row of `Inputs`."""
    tokenizer = translator.tokenizer
    sentence = tokenizer.without_signals([*source])
    signature = signatures([sentence])[0].to(translator.device)
    trusted = trust(known, tokenizer.source_ranks, sentence, signature)
    return signature, trusted, tokenizer.letters_of(sentence)


def _digit_mask(translator: Translator) -> Tensor:
    mask = torch.zeros(translator.network.head.output.out_features, dtype=torch.bool)
    digits = translator.tokenizer.digit_tokens
    return sent_to(translator.device, mask.index_fill_(0, digits[digits < len(mask)], True))
