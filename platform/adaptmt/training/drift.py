"""A penalty on the distance of the weights from their earlier values."""

from typing import Any

import torch
from torch import Tensor

from adaptmt.models.network import Network
from adaptmt.training.terms import Loss

ByName = dict[str, Tensor]  # a tensor for each of a network's parameters


class Drift:
    """The squared distance of the trained weights from where they stand when this is made."""

    def __init__(self, network: Network, weight: float, importance: ByName | None = None) -> None:
        trained = network.trained
        self.weight, self._weights = weight, list(trained.values())
        self._anchors = [p.detach().clone() for p in self._weights]
        self._scales = [importance[name] if importance else None for name in trained]

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        if batch > 0:  # it reads no data, so one batch carries the whole step's share
            return {"drift": Loss(torch.zeros((), device=network.device), self.weight)}
        distance = _SquaredDistance.apply(self._anchors, self._scales, *self._weights)
        return {"drift": Loss(distance, self.weight)}


class _SquaredDistance(torch.autograd.Function):
    """Keeps one copy of the weights for the backward pass, where autograd would make several."""

    @staticmethod
    def forward(
        ctx: Any, anchors: list[Tensor], scales: list[Tensor | None], *weights: Tensor
    ) -> Tensor:
        ctx.pulls, sums = [], []
        for weight, anchor, scale in zip(weights, anchors, scales, strict=True):
            moved = weight - anchor
            ctx.pulls.append(moved if scale is None else moved * scale)
            sums.append((moved * ctx.pulls[-1]).sum())
        return torch.stack(sums).sum()

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor) -> tuple[Tensor | None, ...]:
        pulls, ctx.pulls = ctx.pulls, None
        return None, None, *(pull.mul_(2 * gradient[0]) for pull in pulls)
