"""Leaving a token to the model where the input differs from a neighbour's source.

A key is the decoder's state under the stored source, so it tells what the model expected there. If
the neighbour comes from a similar source and follows the same token, the model should expect much
the same now. Probability that has moved to other tokens is due to the words that differ, such as
"weeks" for "days" or an added "not". Retrieval loses its say as far as that has happened.
"""

import torch
from torch import Tensor

from adaptmt.decoding.translator import Translator
from adaptmt.retrieval.gate import Likeness
from adaptmt.retrieval.retriever import Neighbours, Retriever

# Similarities of signatures. Between the last two a neighbour comes to count as a near match. One
# that is only related counts as far as the model itself expected its token under the stored source.
RELATED_SOURCE, NEAR_SOURCE = 0.2, (0.35, 0.6)
LEAST_LOG_ODDS = -3.0  # a neighbour with lower odds changes nothing
AGREEMENT, DOUBT = -0.1, -2.0  # the model's log-probabilities below which each kind is looked into
NOISE = 3.0  # a token's probability counts as new beyond this many times the stored one
DECISIVE, DECISIVE_IF_CAUTIOUS = 0.4, 0.1  # with this much new probability, the model decides alone
MOST_YIELDED = 0.999


def new_probability(
    translator: Translator,
    retriever: Retriever,
    found: Neighbours,
    likeness: Likeness,
    log_odds: Tensor,
    log_probs: Tensor,
    rows: Tensor,
) -> Tensor:
    """Return, for each query, how much the model now gives to tokens that it did not expect.

    The queries are `rows` of `log_probs`. Each is compared with its weightiest neighbour
    that follows the same token.
    """
    best, rank = log_odds.masked_fill(likeness.context == 0, -torch.inf).max(1, keepdim=True)
    ids, tokens, alike = (
        each.gather(1, rank) for each in (found.ids, found.tokens, likeness.source)
    )
    low, high = NEAR_SOURCE
    nearness = ((alike - low) / (high - low)).clamp(0, 1)
    by_model = log_probs[rows[:, None], tokens]
    is_at_stake = torch.where(nearness > 0, by_model < AGREEMENT, by_model < DOUBT)
    asked = (is_at_stake & (best > LEAST_LOG_ODDS) & (alike > RELATED_SOURCE)).nonzero()[:, 0]
    new = log_probs.new_zeros(len(log_probs))
    if len(asked):
        stored = translator.log_probs(retriever.keys_at(ids[asked, 0])).exp_()
        weight = torch.maximum(nearness[asked], stored.gather(1, tokens[asked]) ** 2)[:, 0]
        moved = log_probs[rows[asked]].exp_().sub_(stored, alpha=NOISE).clamp_(min=0)
        new[rows[asked]] = weight * moved.sum(1)
    return new


def yielding(log_odds: Tensor, new: Tensor, cautious: bool) -> Tensor:
    """Return what to add to all of a query's log odds, so that their share shrinks with `new`."""
    yielded = (
        (new / (DECISIVE_IF_CAUTIOUS if cautious else DECISIVE)).square().clamp(max=MOST_YIELDED)
    )
    total = log_odds.logsumexp(1)
    return (torch.log1p(-yielded) - torch.nn.functional.softplus(yielded.log() + total))[:, None]
