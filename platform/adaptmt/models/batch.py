"""Token sequences of unequal length, grouped into batches and packed without padding."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Tokens = list[int]

CACHED_TOKENS = 512  # about as many as have their activations in a CPU's cache


class Example(NamedTuple):
    source: Tokens
    target: Tokens
    start: Tokens  # what the decoder is given before the target, such as its language
    prefix: Sequence[int] = ()  # what a decoder-only model reads before the source

    @property
    def length(self) -> int:
        return max(len(self.source), len(self.target))


def by_example(by_token: Tensor, examples: Sequence[Example]) -> list[Tensor]:
    """Return rows for every target token, cut into a piece for each example."""
    return list(by_token.split([len(each.target) for each in examples]))


def token_batches(
    lengths: Sequence[int], budget: int, order: Iterable[int] | None = None
) -> list[list[int]]:
    """Group indexes by length, longest first, so that rows times longest stays within budget.

    `order` breaks ties. A sequence longer than the budget gets a batch to itself.
    """
    longest_first = sorted(order or range(len(lengths)), key=lambda i: -lengths[i])
    bounds = batch_bounds([lengths[index] for index in longest_first], budget)
    return [longest_first[start:end] for start, end in pairwise(bounds)]


def batch_bounds(falling_lengths: Sequence[int] | NDArray[np.integer], budget: int) -> list[int]:
    """Return the index at which each batch starts, and after those the number of sequences."""
    bounds, count = [0], len(falling_lengths)
    while (start := bounds[-1]) < count:
        bounds.append(min(start + max(budget // int(falling_lengths[start]), 1), count))
    return bounds


def sent_to(device: torch.device, tensor: Tensor) -> Tensor:
    """Copy a tensor from the host. A plain `to` would wait until a GPU has done all its work."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Packed:
    """Sequences laid end to end. Only attention pads them, so no other layer pays for padding."""

    def __init__(self, sequences: Sequence[Tokens], device: torch.device, align: int = 1) -> None:
        """The padded width is a multiple of `align`."""
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        self.rows, self.width = len(sequences), math.ceil(int(lengths.max()) / align) * align
        present = torch.arange(self.width) < lengths[:, None]
        self.present = sent_to(device, present)  # [rows, width]
        self.tokens = sent_to(device, torch.tensor(list(chain.from_iterable(sequences))))
        self.slots = sent_to(device, present.flatten().nonzero().squeeze(1))
        self.positions = self.slots % self.width

    def pad(self, packed: Tensor) -> Tensor:
        """Turn [tokens, heads, size] into [rows, heads, width, size]."""
        padded = packed.new_zeros(self.rows * self.width, *packed.shape[1:])
        padded.index_copy_(0, self.slots, packed)
        return padded.unflatten(0, (self.rows, self.width)).transpose(1, 2)

    def unpad(self, padded: Tensor) -> Tensor:
        """Turn [rows, heads, width, size] into [tokens, heads, size]."""
        return padded.transpose(1, 2).flatten(0, 1).index_select(0, self.slots)

    def padding_bias(self) -> Tensor:
        """Return [rows, 1, 1, width], which is added to attention scores to hide the padding."""
        return torch.where(self.present, 0.0, -torch.inf)[:, None, None]
