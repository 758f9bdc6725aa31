"""Fully sharded data parallelism, for a model that is too large for each worker to hold.

Each worker keeps some rows of every weight in the network's blocks, and the embeddings whole. The
optimiser sees only those plain tensors, so the rest of training is the same with or without FSDP.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from adaptmt.models.network import Network


def rank_and_workers() -> tuple[int, int]:
    if distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def is_sharded(weight_or_network: Tensor | nn.Module) -> bool:
    """Go by what FSDP adds to them, since importing its classes takes a second."""
    return any(hasattr(weight_or_network, each) for each in ("to_local", "unshard"))


def place_all_but_blocks(network: Network, device: torch.device) -> None:
    """The blocks would not fit, and reach the device one by one as they are sharded."""
    inside = {each for block in network.blocks for each in block.parameters()}
    for each in (*set(network.parameters()) - inside, *network.buffers()):
        each.data = each.data.to(device)


@contextmanager
def sharded(network: Network) -> Iterator[None]:
    """Afterwards the first worker has the whole weights on its CPU, but only to save them."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    assert distributed.group.WORLD
    mesh, whole = DeviceMesh.from_group(distributed.group.WORLD, network.device.type), []
    for block in network.blocks:
        own = [(x, *each) for x in block.modules() for each in x.named_parameters(recurse=False)]
        fully_shard(block, mesh=mesh, reshard_after_forward=True)
        for _, _, weight in own:  # the Hugging Face model still refers to it
            weight.data = weight.new_empty(0, device="cpu")
        whole += own
    # The root shards nothing itself, but fetches each block's weights ahead of their use.
    fully_shard(network, mesh=mesh, ignored_params=set(network.parameters()))
    yield
    for module, name, weight in whole:
        shard = getattr(module, name)
        weight.data = gathered(local(shard), shard)
        setattr(module, name, weight)


def local(weight: Tensor) -> Tensor:
    """Return what this worker holds of a weight or a gradient. It is no copy."""
    return weight.detach().to_local() if is_sharded(weight) else weight  # type: ignore[attr-defined]


def own_part(tensor: Tensor, weight: Tensor) -> Tensor:
    """Return the rows that go with this worker's part of a weight. A part stays as it is."""
    if not is_sharded(weight) or tensor.shape != weight.shape:
        return tensor
    rank, workers = rank_and_workers()
    rows = math.ceil(len(tensor) / workers)
    return tensor[rank * rows : (rank + 1) * rows].to(weight.device, copy=True)


def gathered(part: Tensor, weight: Tensor) -> Tensor:
    """Join the workers' parts on the first one's CPU. All must call it."""
    if not is_sharded(weight) or not part.dim():
        return part
    rank, workers = rank_and_workers()
    missing = math.ceil(len(weight) / workers) - len(part)
    padded = functional.pad(part.to(weight.device), (0, 0) * (part.dim() - 1) + (0, missing))
    parts = [torch.empty_like(padded) for _ in range(workers)] if rank == 0 else None
    distributed.gather(padded, parts)
    return torch.cat(parts)[: len(weight)].cpu() if parts else part.new_empty(0, device="cpu")


def turns[Item](items: Sequence[Item], network: nn.Module) -> list[tuple[Item, bool]]:
    """Return this worker's items, each with whether it counts.

    With FSDP every worker must run the network equally often, so some run it for nothing.
    """
    rank, workers = rank_and_workers()
    count = len(items) + -len(items) % workers * is_sharded(network)
    return [(items[min(n, len(items) - 1)], n < len(items)) for n in range(rank, count, workers)]


def hand_over_gradients(network: Network, parts: Sequence[Tensor]) -> Tensor:
    """Give each parameter's local part its gradient, and return the norm of the whole gradient."""
    if not is_sharded(network):
        return nn.utils.get_total_norm([each.grad for each in parts if each.grad is not None])
    squares, workers = torch.zeros((), device=network.device), rank_and_workers()[1]
    for weight, part in zip(network.parameters(), parts, strict=True):
        if weight.grad is None:
            continue
        if is_sharded(weight):
            part.grad, weight.grad = local(weight.grad), None
            squares += part.grad.square().sum()
        else:
            distributed.all_reduce(weight.grad.div_(workers))
            squares += weight.grad.square().sum() / workers
    distributed.all_reduce(squares)
    return squares.sqrt()
