"""Mixing the model's distribution with the retrieved one.

A fixed lambda and a gate speak alike: each gives every neighbour its log odds against the model.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Mixing:
    """The same lambda for every token, as in the papers."""

    k: int
    tau: float
    lambda_: float

    def log_odds(self, distances: Tensor) -> Tensor:
        """Return [queries, k]. A neighbour that was not found has no odds."""
        total = math.log(self.lambda_ / (1 - self.lambda_)) if self.lambda_ else -math.inf
        votes = (-distances / self.tau).log_softmax(-1)
        return (total + votes).masked_fill(distances.isinf(), -torch.inf)

    def to_json(self) -> dict[str, float]:
        return {"k": self.k, "tau": self.tau, "lambda": self.lambda_}

    @classmethod
    def from_json(cls, stored: dict[str, float]) -> "Mixing":
        return cls(int(stored["k"]), stored["tau"], stored["lambda"])


def log_shares(log_odds: Tensor) -> tuple[Tensor, Tensor]:
    """Return the model's share of the mixture [queries, 1], and each neighbour's [queries, k]."""
    shares = functional.pad(log_odds, (1, 0)).log_softmax(-1)
    return shares[:, :1], shares[:, 1:]


def by_token(weights: Tensor, tokens: Tensor) -> Tensor:
    """Sum `weights` for each neighbour over those with its token, as [queries, k, n]."""
    as_floats = tokens.to(weights.dtype)  # they hold any token exactly, and compare faster
    return as_floats[:, :, None].repeat(1, 1, tokens.size(1)).eq_(as_floats[:, None]) @ weights


def mix(log_probs: Tensor, tokens: Tensor, log_odds: Tensor) -> Tensor:
    """Write log((1 - lambda) * model + lambda * retrieved) over `log_probs`."""
    model, neighbours = log_shares(log_odds)
    log_probs += model
    # Only the neighbours' tokens gain anything, so the rest stay in log space.
    retrieved = by_token(neighbours.exp()[..., None], tokens)[..., 0].log()
    return log_probs.scatter_(1, tokens, torch.logaddexp(log_probs.gather(1, tokens), retrieved))


def contributions(by_model: Tensor, correct: Tensor, log_odds: Tensor) -> Tensor:
    """Return the log of what the model and each neighbour give a token: [queries, 1 + k].

    `by_model` is that token's log-probability, and `correct` says which neighbours have it.
    """
    model, neighbours = log_shares(log_odds)
    return torch.cat([model + by_model[:, None], neighbours.masked_fill(~correct, -torch.inf)], 1)
