"""The incremental decoder of a CPU, which computes nothing for a beam that was pruned.

Keys and values stay where they were written, and each beam reads just its own through sparse
products. At these sizes that is several times faster than a dense product for each sentence and
head, and it needs no new kernel for each shape.
"""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.models.batch import CACHED_TOKENS, Packed, Tokens
from adaptmt.models.layers import Attention
from adaptmt.models.network import Network

LANES = 16  # floats in a vector register

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


class Bags(NamedTuple):
    """For each head of each beam, some rows of a table."""

    rows: Tensor
    starts: Tensor

    @classmethod
    def of(cls, rows: Tensor) -> "Bags":
        """Make it from a tensor of [beams, heads, length]."""
        return cls(rows.flatten(), torch.arange(0, rows.numel() + 1, rows.size(2)))

    def sums(self, table: Tensor, weights: Tensor) -> Tensor:
        """Return [beams, heads, table's width], from weights of [beams, heads, length]."""
        flat = weights.to(table.dtype).reshape(-1)
        sums, *_ = torch.embedding_bag(
            table, *self, per_sample_weights=flat, include_last_offset=True
        )
        return sums.view(*weights.shape[:2], -1)


class Past:
    """Self-attention. Each step appends a slot for each beam, and a slot has a row a head."""

    def __init__(self, network: Network, sources: Sequence[Tokens], beams: int, steps: int) -> None:
        layers: list[Attention] = network.decoder.attention_layers(0)
        self._heads, size = layers[0].heads, layers[0].size
        self._position_bias = network.decoder.position_bias(steps, network.device)[0]
        self._ancestry = torch.empty(len(sources), beams, 0, dtype=torch.long)  # their slots
        self._new = slice(0, 0)
        shape = sum(map(len, sources)) * beams * self._heads, size  # room that is seldom outgrown
        self._keys = {each: torch.empty(shape) for each in layers}
        self._values = {each: torch.empty(shape, dtype=_cache_dtype(network)) for each in layers}

    def advance(self, parents: Tensor, alive: Tensor) -> int:
        """Give each living beam a slot, and return its position."""
        heads, step = self._heads, self._ancestry.size(2)
        self._new = slice(self._new.stop, self._new.stop + len(alive) * heads)
        slots = torch.arange(self._new.start, self._new.stop, heads)
        own = torch.zeros_like(parents).put_(alive, slots)
        inherited = self._ancestry[torch.arange(len(parents))[:, None], parents]
        self._ancestry = torch.cat([inherited, own[..., None]], 2)
        rows = self._ancestry.flatten(0, 1)[alive, None] + torch.arange(heads)[:, None]
        self._bags = bags = Bags.of(rows)
        bias = self._position_bias[:, step, : step + 1].expand_as(rows).contiguous()
        shape = len(alive) * heads, self._new.stop
        self._bias = torch.sparse_csr_tensor(
            bags.starts, bags.rows, bias.flatten(), shape, check_invariants=False
        )
        return step

    def keep(self, sentences: Tensor) -> None:
        self._ancestry = self._ancestry[sentences]

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        queries, *fresh = attention.queries_keys_and_values(x)
        keys, values, used = self._keys[attention], self._values[attention], self._new.stop
        for table, new in zip((keys, values), fresh, strict=True):
            if len(table) < used:
                table.resize_(2 * used, attention.size)
            table[self._new] = new.flatten(0, 1)
        scores = torch.sparse.sampled_addmm(
            self._bias, queries.flatten(0, 1).float(), keys[:used].T, alpha=attention.scale
        )
        return self._bags.sums(values, scores.values().view(len(x), self._heads, -1).softmax(-1))


class Source:
    """Cross-attention. Its keys never change, so they can lie across: a row for each dimension."""

    def __init__(self, network: Network, sources: Sequence[Tokens]) -> None:
        layers: list[Attention] = network.decoder.attention_layers(1)
        self._heads, self._size, longest = layers[0].heads, layers[0].size, max(map(len, sources))
        self._width = width = math.ceil(longest / LANES) * LANES
        self._lengths = torch.tensor([len(each) for each in sources])
        self._sentences = torch.arange(len(sources))
        zeros = partial(torch.zeros, len(sources), self._heads, dtype=_cache_dtype(network))
        self._keys = {each: zeros(self._size, width) for each in layers}
        self._values = {each: zeros(width, self._size) for each in layers}
        at_once = max(1, CACHED_TOKENS // longest)
        for some in (slice(first, first + at_once) for first in range(0, len(sources), at_once)):
            packed = Packed(sources[some], network.device)
            memory = network.encode(packed)
            for each in layers:
                projected = (x.to(_cache_dtype(network)) for x in each.keys_and_values(memory))
                keys, values = map(packed.pad, projected)
                self._keys[each][some, ..., : packed.width] = keys.mT
                self._values[each][some, :, : packed.width] = values

    def advance(self, asking: Tensor) -> None:
        """`asking` says which of the remaining sentences each living beam belongs to."""
        sentences = self._sentences[asking, None, None]
        heads = sentences * self._heads + torch.arange(self._heads)[:, None]
        self._dimensions = Bags.of(heads * self._size + torch.arange(self._size))
        places = torch.arange(self._width)
        self._places = Bags.of(heads * self._width + places)
        self._bias = torch.where(places < self._lengths[sentences], 0.0, -torch.inf)

    def keep(self, sentences: Tensor) -> None:
        self._sentences = self._sentences[sentences]

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        queries = attention.queries(x).mul_(attention.scale)
        scores = self._dimensions.sums(self._keys[attention].view(-1, self._width), queries)
        weights = (self._bias + scores).softmax(-1)
        return self._places.sums(self._values[attention].view(-1, self._size), weights)


class SparseDecoder:
    def __init__(
        self, network: Network, sources: Sequence[Tokens], beams: int, max_steps: int
    ) -> None:
        self._decoder = network.decoder
        self._past = Past(network, sources, beams, max_steps)
        self._source = Source(network, sources)

    def step(self, tokens: Tensor, parents: Tensor, alive: Tensor) -> Tensor:
        position = torch.tensor([self._past.advance(parents, alive)])
        self._source.advance(alive // tokens.size(1))
        return self._decoder(tokens.take(alive), position, [self._past, self._source])

    def drop(self, finished: Tensor) -> Tensor:
        rows = (~finished).nonzero()[:, 0]
        self._past.keep(rows)
        self._source.keep(rows)
        return rows


def _cache_dtype(network: Network) -> torch.dtype:
    """Reading the cache is most of attention's cost. Scores need the digits of fp16, not bf16."""
    return torch.float32 if network.head.output.weight.dtype == torch.float32 else torch.float16
