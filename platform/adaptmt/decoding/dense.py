"""The incremental decoder of a GPU, which runs every beam through fused attention.

A sentence's beams are the queries of one attention call. They share its cross-attention keys, and
each step fills one slot a beam in its self-attention cache. The cache is never reordered: a mask
says which slots are a beam's ancestors. A decoder-only model's prompt fills the first slots.

Once a batch is within `MAX_STATIC_SLOTS`, its shapes stop changing, and its remaining steps replay
one CUDA graph.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.decoding.graphs import Graphed
from adaptmt.models.batch import Example, Packed, sent_to
from adaptmt.models.decoder_only import DecoderOnly
from adaptmt.models.layers import Attention, Context
from adaptmt.models.network import EncoderDecoder, Network

CACHE_GROWTH_STEPS = 32
ALIGNMENT = 8  # fused attention would copy a bias whose length is not a multiple of this
# A graph attends to every slot that its batch could ever fill, so only a small batch can gain.
MAX_STATIC_SLOTS = 2**16


class DenseDecoder:
    def __init__(self, network: Network) -> None:
        self._network = network

    def add(self, examples: Sequence[Example], beams: int, max_steps: int) -> None:
        network = self._network
        device, dtype = network.device, network.head.output.weight.dtype
        self._decoder, self._beams, self._step = network.decoder, beams, 0
        self._max_steps = _rounded_up(max_steps, ALIGNMENT)
        self._position_bias = network.decoder.position_bias(self._max_steps, device)
        self._own_slot = torch.eye(beams, device=device, dtype=dtype).log()
        self._position = torch.zeros(1, dtype=torch.long, device=device)
        self._tokens, self._parents = self._position.new_zeros(2, len(examples), beams)
        self._prompt_lengths = self._position.new_zeros(len(examples), 1)
        self._ancestry = self._own_slot.new_empty(len(examples), beams, 0)  # 0 or -inf a slot
        self._source_bias = self._ancestry.clone()
        # Keys and values of each layer, both [sentences, heads, slots, size].
        self._cross: dict[Attention, list[Tensor]] = {}
        self._past = {
            x: [self._own_slot.new_empty(len(examples), x.heads, 0, x.size) for _ in range(2)]
            for x in network.decoder.attention_layers(0)
        }
        if isinstance(network, EncoderDecoder):
            self._encode(network, examples)
        elif isinstance(network, DecoderOnly):
            self._prefill(network, examples)
        self._prompt_slots = self._ancestry.size(2)
        self._first_slots = self._prompt_slots + torch.arange(beams, device=device)
        self._is_static, self._graphed = False, Graphed()

    def _encode(self, network: EncoderDecoder, examples: Sequence[Example]) -> None:
        packed = Packed([each.source for each in examples], network.device, ALIGNMENT)
        memory = network.encode(packed).to(self._own_slot.dtype)
        self._source_bias = packed.padding_bias().to(memory.dtype)
        for each in network.source_layers:
            self._cross[each] = [packed.pad(x).contiguous() for x in each.keys_and_values(memory)]

    def _prefill(self, network: DecoderOnly, examples: Sequence[Example]) -> None:
        prompts = network.prefill(examples)
        more = -prompts.slots.size(1) % ALIGNMENT
        prompts.slots, present = (
            functional.pad(x, (0, more)) for x in (prompts.slots, prompts.present)
        )
        self._prompt_lengths = present.sum(1, keepdim=True)
        self._ancestry = present.to(self._own_slot.dtype).log()[:, None].repeat(1, self._beams, 1)
        self._past = {layer: [*map(prompts.by_row, both)] for layer, both in prompts.cache.items()}

    def step(self, tokens: Tensor, parents: Tensor, alive: Tensor) -> Tensor:
        if not self._is_static:
            self._is_static = tokens.numel() * self._max_steps <= MAX_STATIC_SLOTS
            self._resize(len(tokens))
        self._tokens[: len(tokens)], self._parents[: len(tokens)] = tokens, parents
        states = self._graphed(self._run) if self._is_static and tokens.is_cuda else self._run()
        self._step += 1
        return states.flatten(0, 1)[alive]

    def drop(self, finished: Tensor) -> Tensor:
        """The last rows move into the holes, so the cost follows the sentences dropped."""
        left = len(finished) - int(finished.sum())
        holes = finished[:left].nonzero().squeeze(1)
        movers = (~finished[left:]).nonzero().squeeze(1) + left
        if len(holes):
            targets, origins = sent_to(self._position.device, torch.stack([holes, movers]))
            caches = [x for each in (*self._cross.values(), *self._past.values()) for x in each]
            for tensor in (self._ancestry, self._source_bias, self._prompt_lengths, *caches):
                tensor.index_copy_(0, targets, tensor.index_select(0, origins))
        return torch.arange(left).index_copy(0, holes, movers)

    def _resize(self, sentences: int) -> None:
        """Leave out the rows that were dropped, and make room for the steps that will be seen."""
        aligned_steps = ALIGNMENT // math.gcd(ALIGNMENT, self._beams)
        self._seen_steps = _rounded_up(self._step + 1, aligned_steps)
        steps = min(_rounded_up(self._step + 1, CACHE_GROWTH_STEPS), self._max_steps)
        if self._is_static:
            self._seen_steps = steps = self._max_steps
        more = self._prompt_slots + steps * self._beams - self._ancestry.size(2)
        self._tokens, self._parents = self._tokens[:sentences], self._parents[:sentences]
        self._ancestry, self._source_bias, self._prompt_lengths = (
            each[:sentences] for each in (self._ancestry, self._source_bias, self._prompt_lengths)
        )
        for cache in (*self._cross.values(), *self._past.values()):
            cache[:] = [each[:sentences] for each in cache]
        if more:
            self._ancestry = functional.pad(self._ancestry, (0, more), value=-torch.inf)
            for cache in self._past.values():
                cache[:] = [functional.pad(each, (0, 0, 0, more)).contiguous() for each in cache]

    def _run(self) -> Tensor:
        """Take one step, reading nothing from the host that changes while the shapes do not."""
        position, beams = self._position, self._beams
        self._slots = position * beams + self._first_slots
        self._ancestry.copy_(self._ancestry.take_along_dim(self._parents[..., None], dim=1))
        self._ancestry.index_copy_(2, self._slots, self._own_slot.expand(len(self._tokens), -1, -1))
        by_position = self._position_bias[..., : self._seen_steps].index_select(2, position)
        by_slot = by_position.to(self._ancestry.dtype).repeat_interleave(beams, -1)
        by_slot = functional.pad(by_slot, (self._prompt_slots, 0))
        self._past_bias = self._ancestry[:, None, :, : by_slot.size(3)] + by_slot
        self._positions = self._prompt_lengths + position
        contexts: list[Context] = [self._attend_past, *[self._attend_source] * bool(self._cross)]
        states = self._decoder(self._tokens, self._positions, contexts)
        position += 1
        return states

    def _attend_past(self, attention: Attention, x: Tensor) -> Tensor:
        projected = attention.queries_keys_and_values(x, self._positions)
        queries, *fresh = [each.transpose(1, 2) for each in projected]
        for cache, new in zip(self._past[attention], fresh, strict=True):
            cache.index_copy_(2, self._slots, new)
        keys, values = (each[:, :, : self._past_bias.size(3)] for each in self._past[attention])
        return attention.attend(queries, keys, values, self._past_bias).transpose(1, 2)

    def _attend_source(self, attention: Attention, x: Tensor) -> Tensor:
        queries, (keys, values) = attention.queries(x).transpose(1, 2), self._cross[attention]
        return attention.attend(queries, keys, values, self._source_bias).transpose(1, 2)


def _rounded_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
