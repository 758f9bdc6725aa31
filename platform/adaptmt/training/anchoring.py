"""Holding weights near their earlier values: by a penalty (L2, EWC) or within bounds (LFR)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adaptmt.models.batch import Example
from adaptmt.models.network import Network
from adaptmt.training import losses
from adaptmt.training.terms import Loss

ByName = dict[str, Tensor]  # a tensor for each of a network's parameters


class Drift:
    """The squared distance of the trained weights from where they stand when this is made."""

    def __init__(self, network: Network, weight: float, importance: ByName | None = None) -> None:
        trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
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


def fisher(network: Network, examples: Sequence[Example], dtype: torch.dtype) -> ByName:
    """The diagonal of the empirical Fisher information, scaled to a mean of 1.

    Unscaled, its size follows the model and the sentences' length, and so would `ewc.weight`.
    """
    weights, device = dict(network.named_parameters()), network.device
    squares = [torch.zeros_like(each) for each in weights.values()]
    for example in examples:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = network.head(network([example]))
            loss = losses.cross_entropy(logits, torch.tensor(example.target, device=device), 0.0)
        gradients = torch.autograd.grad(loss.sum(), list(weights.values()))
        for square, gradient in zip(squares, gradients, strict=True):
            square.addcmul_(gradient, gradient)
    mean = sum(each.sum() for each in squares) / sum(each.numel() for each in squares)
    return {name: each.div_(mean) for name, each in zip(weights, squares, strict=True)}


def freeze_embeddings_and_norms(network: Network) -> None:
    network.requires_grad_(False)
    for stack in (network.encoder, network.decoder):
        for module in stack.modules():
            if isinstance(module, nn.Linear):
                module.requires_grad_(True)


class Region:
    """Keeps every weight between where it stands when this is made and its value in `corner`."""

    def __init__(self, network: Network, corner: Network) -> None:
        self._bounds = []
        for weight, other in zip(network.parameters(), corner.parameters(), strict=True):
            here, there = weight.detach(), other.detach().to(weight.device)
            self._bounds.append((here, here.minimum(there), here.maximum(there)))

    def clamp(self) -> None:
        for weight, low, high in self._bounds:
            weight.clamp_(low, high)
