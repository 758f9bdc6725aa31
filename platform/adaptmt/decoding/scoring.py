"""Scorers, which turn decoder states into the log-probabilities of the next token."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.models.batch import Tokens


class Queries(NamedTuple):
    """Hypotheses that wait for their next token."""

    states: Tensor  # [rows, model]: final decoder states
    prefixes: Tensor  # [rows, length]: the tokens so far, padded on the left with -1
    sentences: Tensor  # [rows]: which of the batch's sources each one translates


# Given a batch's sources, what turns its queries into log-probabilities [rows, vocabulary].
Scorer = Callable[[Sequence[Tokens]], Callable[[Queries], Tensor]]


def combined(scorers: Sequence[Scorer], sources: Sequence[Tokens]) -> Callable[[Queries], Tensor]:
    """Score a batch in which each source has its own scorer. Those that share one go together."""
    distinct: list[Scorer] = []
    for each in scorers:
        distinct += [each] * (each not in distinct)
    if len(distinct) == 1:
        return distinct[0](sources)
    groups = torch.tensor([distinct.index(each) for each in scorers])
    members = [groups == number for number in range(len(distinct))]
    parts = [
        (scorer([x for x, y in zip(sources, mask, strict=True) if y]), mask, mask.cumsum(0) - 1)
        for scorer, mask in zip(distinct, members, strict=True)
    ]

    def score(queries: Queries) -> Tensor:
        found = []
        for part, mask, places in parts:
            if len(rows := mask[queries.sentences].nonzero()[:, 0]):
                states, prefixes, sentences = (each[rows] for each in queries)
                found.append((rows, part(Queries(states, prefixes, places[sentences]))))
        if len(found) == 1:
            return found[0][1]
        log_probs = found[0][1].new_empty(len(queries.states), found[0][1].size(1))
        for rows, some in found:
            log_probs.index_copy_(0, rows, some)
        return log_probs

    return score
