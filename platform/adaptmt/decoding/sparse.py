"""The incremental decoder of a CPU, which computes nothing for a beam that was pruned.

Keys and values stay where they were written, and each beam reads just its own through sparse
products. At these sizes that is several times faster than a dense product for each sentence and
head, and it needs no new kernel for each shape.
"""

import math
import warnings
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.models.batch import CACHED_TOKENS, Example, Packed, Tokens, token_batches
from adaptmt.models.decoder_only import DecoderOnly
from adaptmt.models.layers import Attention, soft_capped
from adaptmt.models.network import EncoderDecoder, Network

LANES = 16  # floats in a vector register
SPARE_SLOTS = 2048
MOST_PADDING = 1.25  # the tables of sources are cut down once they are this much too wide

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
        """Return each bag's weighted sum, as [beams * heads, table's width]."""
        flat = weights.to(table.dtype).reshape(-1)
        sums, *_ = torch.embedding_bag(
            table, *self, per_sample_weights=flat, include_last_offset=True
        )
        return sums


class Past:
    """Self-attention. Each step appends a slot for each beam, and a slot has a row a head of keys.

    A decoder-only model's prompts fill slots too. A sentence's beams share those of its source, and
    sentences that were added together share those of the prefix.
    """

    def __init__(self, network: Network) -> None:
        layers: list[Attention] = network.decoder.attention_layers(0)
        first, dtype = layers[0], _cache_dtype(network)
        self._network, self._heads = network, first.key_heads
        self._key_head = torch.arange(first.heads)[:, None] // (first.heads // first.key_heads)
        self._by_distance = torch.empty(1, 0)  # the position bias, from the farthest key to its own
        self._keys = {each: torch.empty(0, first.size) for each in layers}
        self._values = {each: torch.empty(0, first.size, dtype=dtype) for each in layers}
        self._new, self._room = slice(0, 0), 0  # in rows of the tables
        # Each beam's slots, by their first rows. They are aligned on the right, and padded with -1.
        self._ancestry = torch.empty(0, 1, 0, dtype=torch.long)

    def add(self, examples: Sequence[Example], beams: int) -> None:
        slots = torch.empty(len(examples), 0, dtype=torch.long)
        if isinstance(self._network, DecoderOnly):
            prompts = self._network.prefill(examples)
            self._reserve(len(prompts.positions))
            slots = torch.where(prompts.present, self._new.start + prompts.slots * self._heads, -1)
            while prompts.cache:
                self._append(*prompts.cache.popitem())
        both = self._ancestry, slots[:, None]
        width = max(each.size(2) for each in both)
        padded = (functional.pad(x, (width - x.size(2), 0), value=-1) for x in both)
        self._ancestry = torch.cat([each.expand(-1, beams, -1) for each in padded])

    def advance(self, parents: Tensor, alive: Tensor) -> Tensor:
        """Give each living beam a slot, and return their positions."""
        self._reserve(len(alive))
        new = torch.arange(self._new.start, self._new.stop, self._heads)
        own = torch.full_like(parents, -1).put_(alive, new)
        inherited = self._ancestry[torch.arange(len(parents))[:, None], parents]
        self._ancestry = torch.cat([inherited, own[..., None]], 2)
        slots = self._ancestry.flatten(0, 1)[alive, None]
        rows, lengths = slots + self._key_head, (present := slots >= 0).sum(2, keepdim=True)
        bias, self._places = self._position_bias(slots.size(2)).expand_as(rows), None
        if present.all():
            self._bags = Bags.of(rows)
        else:  # nothing but the softmax sees any padding
            kept = present.expand_as(rows).flatten().nonzero()[:, 0]
            rows, bias, by_head = (
                rows.take(kept),
                bias.take(kept),
                lengths.expand(-1, rows.size(1), 1),
            )
            self._bags = Bags(rows, functional.pad(by_head.flatten().cumsum(0), (1, 0)))
            filled = torch.arange(int(lengths.max())) < by_head
            self._places = filled.flatten().nonzero()[:, 0]
            self._padded = torch.full(filled.shape, -torch.inf)
        shape = len(self._bags.starts) - 1, self._new.stop
        self._bias = torch.sparse_csr_tensor(
            self._bags.starts, self._bags.rows, bias.flatten(), shape, check_invariants=False
        )
        self._positions = lengths.flatten() - 1
        return self._positions

    def keep(self, sentences: Tensor) -> None:
        kept = self._ancestry[sentences]
        is_used = (kept[:, 0] >= 0).any(0)
        self._ancestry = kept[..., int((is_used.cumsum(0) == 0).sum()) :]

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        queries, *fresh = attention.queries_keys_and_values(x, self._positions)
        self._append(attention, fresh)
        keys, values = self._keys[attention][: self._new.stop], self._values[attention]
        scores = torch.sparse.sampled_addmm(
            self._bias, queries.flatten(0, 1).float(), keys.T, alpha=attention.scale
        ).values()
        scores = soft_capped(scores, attention.cap)
        if self._places is None:
            weights = scores.view(len(x), attention.heads, -1).softmax(-1)
        else:
            weights = self._padded.put_(self._places, scores).softmax(-1).take(self._places)
        return self._bags.sums(values, weights).view(len(x), attention.heads, -1)

    def _position_bias(self, length: int) -> Tensor:
        if self._by_distance.size(1) < length:
            device = self._network.device
            self._by_distance = self._network.decoder.position_bias(2 * length, device)[0, :, -1]
        return self._by_distance[:, -length:]

    def _reserve(self, slots: int) -> None:
        """When the tables are full, only the slots that a beam still needs move into new ones."""
        used, wanted, heads = self._new.stop, slots * self._heads, self._heads
        if used + wanted > self._room:
            padded = functional.pad(self._ancestry, (1, 0), value=-1)
            needed, numbers = padded.unique(return_inverse=True)
            self._ancestry = ((numbers[..., 1:] - 1) * heads).clamp_(min=-1)
            rows = (needed[1:, None] + torch.arange(heads)).flatten()
            used, self._room = len(rows), 2 * len(rows) + wanted + SPARE_SLOTS * heads
            for tables in (self._keys, self._values):
                for layer, old in tables.items():
                    tables[layer] = old.new_empty(self._room, layer.size)
                    torch.index_select(old, 0, rows, out=tables[layer][:used])
        self._new = slice(used, used + wanted)

    def _append(self, attention: Attention, fresh: Sequence[Tensor]) -> None:
        for table, new in zip((self._keys[attention], self._values[attention]), fresh, strict=True):
            table[self._new].view_as(new).copy_(new)


class Source:
    """Cross-attention. Its keys never change, so they can lie across: a row for each dimension."""

    def __init__(self, network: EncoderDecoder) -> None:
        layers: list[Attention] = network.decoder.attention_layers(1)
        self._network, self._heads, self._size = network, layers[0].heads, layers[0].size
        empty = torch.empty(0, self._heads, 0, self._size, dtype=_cache_dtype(network))
        self._keys, self._values = dict.fromkeys(layers, empty.mT), dict.fromkeys(layers, empty)
        self._room = self._width = 0  # of the tables, in sentences and in tokens
        self._rows = self._lengths = torch.empty(0, dtype=torch.long)  # of each sentence

    def add(self, sources: Sequence[Tokens]) -> None:
        self._lengths = torch.cat([self._lengths, torch.tensor([len(each) for each in sources])])
        width = math.ceil(int(self._lengths.max()) / LANES) * LANES
        if len(self._lengths) > self._room or not width <= self._width < MOST_PADDING * width:
            self._resize(len(self._lengths) + len(self._rows) // 4, width)
        is_free = torch.ones(self._room, dtype=torch.bool).index_fill_(0, self._rows, False)
        rows = is_free.nonzero()[: len(sources), 0]
        self._rows = torch.cat([self._rows, rows])
        for some in token_batches([len(each) for each in sources], CACHED_TOKENS):
            packed = Packed([sources[index] for index in some], self._network.device)
            memory = self._network.encode(packed)
            for each, table in self._keys.items():
                keys, values = (packed.pad(x.to(table.dtype)) for x in each.keys_and_values(memory))
                table[..., : packed.width].index_copy_(0, rows[some], keys.mT)
                self._values[each][:, :, : packed.width].index_copy_(0, rows[some], values)

    def advance(self, asking: Tensor) -> None:
        """`asking` says which of the remaining sentences each living beam belongs to."""
        heads = self._rows[asking, None, None] * self._heads + torch.arange(self._heads)[:, None]
        self._dimensions = Bags.of(heads * self._size + torch.arange(self._size))
        places = torch.arange(self._width)
        self._places = Bags.of(heads * self._width + places)
        self._bias = torch.where(places < self._lengths[asking, None, None], 0.0, -torch.inf)

    def keep(self, sentences: Tensor) -> None:
        self._rows, self._lengths = self._rows[sentences], self._lengths[sentences]

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        queries, shape = attention.queries(x), (len(x), self._heads, -1)
        scores = self._dimensions.sums(
            self._keys[attention].view(-1, self._width),
            queries if attention.scale == 1 else queries.mul_(attention.scale),
        )
        weights = (self._bias + scores.view(shape)).softmax(-1)
        return self._places.sums(self._values[attention].view(-1, self._size), weights).view(shape)

    def _resize(self, room: int, width: int) -> None:
        kept, common = len(self._rows), min(width, self._width)
        for each, keys in self._keys.items():
            values = self._values[each]
            self._keys[each] = keys.new_zeros(room, self._heads, self._size, width)
            self._values[each] = values.new_zeros(room, self._heads, width, self._size)
            self._keys[each][:kept, ..., :common] = keys[self._rows, ..., :common]
            self._values[each][:kept, :, :common] = values[self._rows, :, :common]
        self._room, self._width, self._rows = room, width, torch.arange(kept)


class SparseDecoder:
    def __init__(self, network: Network) -> None:
        self._decoder, self._past = network.decoder, Past(network)
        self._sources = [Source(network)] if isinstance(network, EncoderDecoder) else []

    def add(self, examples: Sequence[Example], beams: int, max_steps: int) -> None:
        for each in self._sources:
            each.add([example.source for example in examples])
        # Prompts are read a few at a time, so that their activations stay in the processor's cache.
        at_once = max(2 * CACHED_TOKENS // max(len(each.source) for each in examples), 1)
        for some in batched(examples, len(examples) if self._sources else at_once):
            self._past.add(some, beams)

    def step(self, tokens: Tensor, parents: Tensor, alive: Tensor) -> Tensor:
        positions = self._past.advance(parents, alive)
        for each in self._sources:
            each.advance(alive // tokens.size(1))
        return self._decoder(tokens.take(alive), positions, [self._past, *self._sources])

    def drop(self, finished: Tensor) -> Tensor:
        rows = (~finished).nonzero()[:, 0]
        self._past.keep(rows)
        for each in self._sources:
            each.keep(rows)
        return rows


def _cache_dtype(network: Network) -> torch.dtype:
    """Reading the cache is most of attention's cost. Scores need the digits of fp16, not bf16."""
    return torch.float32 if network.head.output.weight.dtype == torch.float32 else torch.float16
