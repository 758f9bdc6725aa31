"""The incremental decoder of a GPU, which runs every beam through fused attention.

A sentence's beams are the queries of one attention call. They share its cross-attention keys, and
each step appends one slot a beam to its self-attention cache. The cache is never reordered: a mask
says which slots are a beam's ancestors.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.models.batch import Packed, Tokens
from adaptmt.models.layers import Attention
from adaptmt.models.network import Network

CACHE_GROWTH_STEPS = 32


class DenseDecoder:
    def __init__(
        self, network: Network, sources: Sequence[Tokens], beams: int, max_steps: int
    ) -> None:
        device = network.device
        self._decoder, self._beams, self._step = network.decoder, beams, 0
        self._sources = Packed(sources, device)
        self._memory = network.encode(self._sources)
        self._source_bias = self._sources.padding_bias()
        self._position_bias = network.decoder.position_bias(max_steps, device)
        self._own_slot = torch.eye(beams, device=device).log()
        self._ancestry = torch.empty(len(sources), beams, 0, device=device)  # 0 or -inf a slot
        # Keys and values of each layer, both [sentences, heads, slots, size].
        self._cross: dict[Attention, list[Tensor]] = {}
        self._past: dict[Attention, list[Tensor]] = {}

    def step(self, tokens: Tensor, parents: Tensor, alive: Tensor) -> Tensor:
        if self._step:
            self._ancestry = self._ancestry.take_along_dim(parents[..., None], dim=1)
        own = self._own_slot.expand(len(tokens), -1, -1)
        self._ancestry = torch.cat([self._ancestry, own], dim=2)
        by_position = self._position_bias[:, :, self._step, None, : self._step + 1]
        self._past_bias = self._ancestry[:, None] + by_position.repeat_interleave(self._beams, -1)
        position = tokens.new_full((1, 1), self._step)
        states = self._decoder(tokens, position, [self._attend_past, self._attend_source])
        self._step += 1
        return states.flatten(0, 1)[alive]

    def drop(self, finished: Tensor) -> Tensor:
        """The last rows move into the holes, so the cost follows the sentences dropped."""
        left = len(finished) - int(finished.sum())
        holes = finished[:left].nonzero().squeeze(1)
        movers = (~finished[left:]).nonzero().squeeze(1) + left
        for tensors in (*self._cross.values(), *self._past.values()):
            for index, tensor in enumerate(tensors):
                tensor[holes] = tensor[movers]
                tensors[index] = tensor[:left]
        rows = torch.arange(left, device=finished.device).index_copy(0, holes, movers)
        self._ancestry, self._source_bias = self._ancestry[rows], self._source_bias[rows]
        return rows

    def _attend_past(self, attention: Attention, x: Tensor) -> Tensor:
        queries, *fresh = [each.transpose(1, 2) for each in attention.queries_keys_and_values(x)]
        cache = self._past.setdefault(attention, [each[:, :, :0] for each in fresh])
        start, end = self._step * self._beams, (self._step + 1) * self._beams
        for index, new in enumerate(fresh):
            if cache[index].size(2) < end:
                room = CACHE_GROWTH_STEPS * self._beams
                cache[index] = functional.pad(cache[index], (0, 0, 0, room)).contiguous()
            cache[index][:, :, start:end] = new
        keys, values = (each[:, :, :end] for each in cache)
        return attention.attend(queries, keys, values, self._past_bias).transpose(1, 2)

    def _attend_source(self, attention: Attention, x: Tensor) -> Tensor:
        if attention not in self._cross:
            projected = attention.keys_and_values(self._memory)
            self._cross[attention] = [self._sources.pad(each).contiguous() for each in projected]
        queries, (keys, values) = attention.queries(x).transpose(1, 2), self._cross[attention]
        return attention.attend(queries, keys, values, self._source_bias).transpose(1, 2)
