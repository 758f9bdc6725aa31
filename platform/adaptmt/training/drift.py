"""A penalty on the distance of the weights from their earlier values."""

from typing import Any

import torch
from torch import Tensor

from adaptmt.models.network import Network
from adaptmt.training.fsdp import is_sharded, own_part, rank_and_workers
from adaptmt.training.terms import Loss

ByName = dict[str, Tensor]  # a tensor for each of a network's parameters


class Drift:
    """The squared distance of the trained weights from where they stand when this is made."""

    def __init__(self, network: Network, weight: float, importance: ByName | None = None) -> None:
        self.weight, self._scales = weight, importance or {}
        self._anchors = {name: each.detach().clone() for name, each in network.trained.items()}

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        """It reads no data, so one batch carries the whole step's share, or one for each shard."""
        workers, distances = rank_and_workers()[1], [torch.zeros((), device=network.device)]
        for name, each in network.trained.items():
            shards = workers if is_sharded(each) else 1
            if batch < shards:
                anchor = self._anchors[name] = own_part(self._anchors[name], each)
                if (scale := self._scales.get(name)) is not None:
                    scale = self._scales[name] = own_part(scale, each).to(each.device)
                own = each.to_local() if shards > 1 else each  # type: ignore[attr-defined]
                distances.append(_SquaredDistance.apply(own, anchor, scale, shards))
        return {"drift": Loss(torch.stack(distances).sum(), self.weight)}


class _SquaredDistance(torch.autograd.Function):
    """Keeps one copy of the weight for the backward pass, where autograd would make several."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, anchor: Tensor, scale: Tensor | None, shards: int
    ) -> Tensor:
        moved = weight - anchor
        # The loop expects a mean over the workers, which a shard's own gradient does not pass.
        ctx.pull, ctx.factor = moved if scale is None else moved * scale, 2 / shards
        return (moved * ctx.pull).sum()

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor) -> tuple[Tensor | None, ...]:
        pull, ctx.pull = ctx.pull, None
        return pull.mul_(ctx.factor * gradient[0]), None, None, None
