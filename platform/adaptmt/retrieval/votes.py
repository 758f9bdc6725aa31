"""What datastores say of the next token."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.retrieval.mixing import Mixing
from adaptmt.retrieval.retriever import Retriever


class Votes(NamedTuple):
    """One datastore's neighbours. The tensors are [queries, k]."""

    retriever: Retriever
    ids: Tensor
    tokens: Tensor
    log_odds: Tensor


def pooled(votes: Sequence[Votes]) -> tuple[Tensor, Tensor]:
    """Return the tokens and the log odds of every datastore, side by side."""
    return torch.cat([x.tokens for x in votes], 1), torch.cat([x.log_odds for x in votes], 1)


def fixed_votes(datastores: Sequence[tuple[Retriever, Mixing]], states: Tensor) -> list[Votes]:
    """A fixed lambda cannot back off, so each token is left to the holder of its nearest key."""
    if not any(mixing.lambda_ for _, mixing in datastores):
        return []
    found = [datastore.search(states, mixing.k) for datastore, mixing in datastores]
    winner, votes = torch.stack([each.distances[:, 0] for each in found]).argmin(0), []
    for number, ((datastore, mixing), each) in enumerate(zip(datastores, found, strict=True)):
        distances = each.distances.masked_fill((winner != number)[:, None], torch.inf)
        votes.append(Votes(datastore, each.ids, each.tokens, mixing.log_odds(distances)))
    return votes
