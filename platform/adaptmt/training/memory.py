"""An estimate of the memory that training takes, and the ways in which a stage saves some."""

import os
from typing import NamedTuple

import torch
from torch import distributed

from adaptmt.decoding.precision import compute_dtype
from adaptmt.models.lora import LoraLinear
from adaptmt.models.network import Network
from adaptmt.training import fsdp
from adaptmt.training.settings import TrainSettings

# For a weight: its gradient, Adam's two moments, its mean, and a teacher's or a method's own copy.
BYTES_TO_TRAIN = 5 * 4
# For each token in fp32: what a layer keeps for each unit of its width, and the logits twice over.
ACTIVATION_BYTES, LOGIT_BYTES = 128, 8
OLD_DOMAINS_FACTOR, USABLE_SHARE = 2, 0.7


class Shape(NamedTuple):
    weight_bytes: int
    trained_weights: int
    layers: int  # that a pair passes, counted twice if one stack reads both its sides
    width: int
    vocabulary: int

    @classmethod
    def of(cls, network: Network) -> "Shape":
        vocabulary, width = network.head.output.weight.shape
        return cls(
            sum(each.nbytes for each in network.parameters()),
            sum(each.numel() for each in network.trained.values()),
            len(network.blocks) * (1 if network.encoder else 2),
            width,
            vocabulary,
        )

    def fits(
        self, memory: int, batch_tokens: int, shards: int = 1, recomputes: bool = False
    ) -> bool:
        """With `recomputes`, all but one layer keep only their input."""
        by_layer = (
            4 * self.layers + ACTIVATION_BYTES if recomputes else ACTIVATION_BYTES * self.layers
        )
        a_token = by_layer * self.width + LOGIT_BYTES * self.vocabulary
        weights = (self.weight_bytes + BYTES_TO_TRAIN * self.trained_weights) / shards
        return weights + OLD_DOMAINS_FACTOR * batch_tokens * a_token <= USABLE_SHARE * memory


class Savings(NamedTuple):
    gradient_checkpointing: bool
    fsdp: bool


def savings_for(shape: Shape, settings: TrainSettings, memory: int, workers: int) -> Savings:
    """Recomputing costs a third more time, and sharding far more traffic, so that comes last."""
    may_recompute = settings.gradient_checkpointing is not False
    needs_shards = not shape.fits(memory, settings.batch_tokens, recomputes=may_recompute)
    shards = workers > 1 and (needs_shards if settings.fsdp is None else settings.fsdp)
    fits = shape.fits(memory, settings.batch_tokens, workers if shards else 1)
    return Savings(settings.gradient_checkpointing or (may_recompute and not fits), shards)


def place(network: Network, settings: TrainSettings, device: torch.device) -> Savings:
    """Put the network on its device, as far as it fits. All the workers decide alike."""
    for layer in (each for each in network.modules() if isinstance(each, LoraLinear)):
        # It is never saved, and autocast would convert it again at every step.
        layer.weight.data = layer.weight.data.to(compute_dtype(settings.precision, device))
    savings = savings_for(Shape.of(network), settings, _memory(device), fsdp.rank_and_workers()[1])
    if savings.fsdp:
        fsdp.place_all_but_blocks(network, device)
    else:
        network.to(device)
    for block in network.blocks:
        block.recomputes = savings.gradient_checkpointing
    return savings


def _memory(device: torch.device) -> int:
    """Return the least that any worker has. Those on CPUs are taken to share one node."""
    workers = fsdp.rank_and_workers()[1]
    if device.type == "cuda":
        own = torch.cuda.get_device_properties(device).total_memory
    else:
        own = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // workers
    least = torch.tensor(own, device=device)
    if workers > 1:
        distributed.all_reduce(least, distributed.ReduceOp.MIN)
    return int(least)
