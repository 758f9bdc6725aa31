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

from adaptmt.models.batch import CACHED_TOKENS, Example, Packed, Tokens
from adaptmt.models.decoder_only import DecoderOnly
from adaptmt.models.layers import Attention, soft_capped
from adaptmt.models.network import EncoderDecoder, Network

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
    """Self-attention. Each step appends a slot for each beam, and a slot has a row a head of keys.

    A decoder-only model's prompts fill the first slots. A sentence's beams share those of its
    source, and all the sentences those of the prefix.
    """

    def __init__(
        self, network: Network, examples: Sequence[Example], beams: int, steps: int
    ) -> None:
        layers: list[Attention] = network.decoder.attention_layers(0)
        first, dtype = layers[0], _cache_dtype(network)
        self._heads = first.key_heads
        self._key_head = torch.arange(first.heads)[:, None] // (first.heads // first.key_heads)
        self._position_bias = network.decoder.position_bias(steps, network.device)[0]
        slots = present = torch.empty(len(examples), 0, dtype=torch.long)
        prompts = network.prefill(examples) if isinstance(network, DecoderOnly) else None
        if prompts:
            slots, present = prompts.slots, prompts.present
        self._ancestry = (slots * self._heads)[:, None].expand(-1, beams, -1)  # each beam's slots
        self._prompt_bias, self._prompt_lengths = present.log(), present.sum(1)
        self._new = slice(0, len(prompts.positions) * self._heads if prompts else 0)
        room = sum(len(each.source) for each in examples) * beams  # it is seldom outgrown
        shape = self._new.stop + room * self._heads, first.size
        self._keys = {each: torch.empty(shape) for each in layers}
        self._values = {each: torch.empty(shape, dtype=dtype) for each in layers}
        while prompts and prompts.cache:
            self._append(*prompts.cache.popitem())

    def advance(self, parents: Tensor, alive: Tensor) -> Tensor:
        """Give each living beam a slot, and return their positions."""
        heads, step = self._heads, self._ancestry.size(2) - self._prompt_bias.size(1)
        self._new = slice(self._new.stop, self._new.stop + len(alive) * heads)
        slots = torch.arange(self._new.start, self._new.stop, heads)
        own = torch.zeros_like(parents).put_(alive, slots)
        inherited = self._ancestry[torch.arange(len(parents))[:, None], parents]
        self._ancestry = torch.cat([inherited, own[..., None]], 2)
        rows = self._ancestry.flatten(0, 1)[alive, None] + self._key_head
        self._bags, sentences = (bags := Bags.of(rows)), alive // parents.size(1)
        biases = self._prompt_bias[sentences, None], self._position_bias[:, step, : step + 1]
        bias = torch.cat([each.expand(*rows.shape[:2], -1) for each in biases], 2)
        shape = len(bags.starts) - 1, self._new.stop
        self._bias = torch.sparse_csr_tensor(
            bags.starts, bags.rows, bias.flatten(), shape, check_invariants=False
        )
        self._positions = self._prompt_lengths[sentences] + step
        return self._positions

    def keep(self, sentences: Tensor) -> None:
        self._ancestry, self._prompt_bias, self._prompt_lengths = (
            each[sentences] for each in (self._ancestry, self._prompt_bias, self._prompt_lengths)
        )

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        queries, *fresh = attention.queries_keys_and_values(x, self._positions)
        self._append(attention, fresh)
        keys, values = self._keys[attention][: self._new.stop], self._values[attention]
        scores = torch.sparse.sampled_addmm(
            self._bias, queries.flatten(0, 1).float(), keys.T, alpha=attention.scale
        ).values()
        if attention.cap:  # which must not lift the padding
            scores = soft_capped(scores, attention.cap) + self._bias.values()
        return self._bags.sums(values, scores.view(len(x), attention.heads, -1).softmax(-1))

    def _append(self, attention: Attention, fresh: Sequence[Tensor]) -> None:
        for table, new in zip((self._keys[attention], self._values[attention]), fresh, strict=True):
            if len(table) < self._new.stop:
                table.resize_(2 * self._new.stop, attention.size)
            table[self._new] = new.flatten(0, 1)


class Source:
    """Cross-attention. Its keys never change, so they can lie across: a row for each dimension."""

    def __init__(self, network: EncoderDecoder, sources: Sequence[Tokens]) -> None:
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
        self, network: Network, examples: Sequence[Example], beams: int, max_steps: int
    ) -> None:
        self._decoder = network.decoder
        self._past = Past(network, examples, beams, max_steps)
        self._sources: list[Source] = []
        if isinstance(network, EncoderDecoder):
            self._sources.append(Source(network, [each.source for each in examples]))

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
