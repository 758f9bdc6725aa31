"""Mixing the model's distribution with the retrieved one."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Neighbours(NamedTuple):
    distances: Tensor  # [queries, k], nearest first
    tokens: Tensor  # [queries, k]


@dataclass(frozen=True)
class Mixing:
    k: int
    tau: float
    lambda_: float

    def shares(self, distances: Tensor) -> Tensor:
        """[queries, k]: the probability that each neighbour gives to its token.

        A row adds up to lambda, or to 0 where nothing was found.
        """
        return self.lambda_ * (-distances / self.tau).softmax(-1).nan_to_num(0.0)

    def mix(self, log_probs: Tensor, neighbours: Neighbours) -> Tensor:
        """log((1 - lambda) * model + lambda * retrieved), written over `log_probs`."""
        shares, tokens = self.shares(neighbours.distances), neighbours.tokens
        log_probs += (1 - shares.sum(1, keepdim=True)).clamp(min=0).log()
        # Only the neighbours' tokens gain anything, so the rest stay in log space.
        by_token = ((tokens[:, :, None] == tokens[:, None, :]) * shares[:, None, :]).sum(-1)
        mixed = torch.logaddexp(log_probs.gather(1, tokens), by_token.log())
        return log_probs.scatter_(1, tokens, mixed)

    def to_json(self) -> dict[str, float]:
        return {"k": self.k, "tau": self.tau, "lambda": self.lambda_}

    @classmethod
    def from_json(cls, stored: dict[str, float]) -> "Mixing":
        return cls(int(stored["k"]), stored["tau"], stored["lambda"])
