"""The network that every family is mapped onto, and its form with an encoder."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from adaptmt.models.batch import Example, Packed
from adaptmt.models.int8 import Int8Linear
from adaptmt.models.layers import Attention, Block, Embedding, FeedForward, Head, RmsNorm, Stack


@dataclass(frozen=True)
class WholeSequences:
    """Attention from packed queries to packed keys, or to themselves without a memory."""

    queries: Packed
    keys: Packed
    bias: Tensor
    memory: Tensor | None = None
    # The layers whose attention weights are wanted, and a place for those.
    weights: dict[Attention, Tensor] = field(default_factory=dict)

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        if self.memory is None:
            queries, keys, values = attention.queries_keys_and_values(x, self.queries.positions)
        else:
            queries, (keys, values) = attention.queries(x), attention.keys_and_values(self.memory)
        padded = self.queries.pad(queries), self.keys.pad(keys), self.keys.pad(values)
        if attention in self.weights:
            self.weights[attention] = attention.weights(*padded[:2], self.bias)
        return self.queries.unpad(attention.attend(*padded, self.bias))


class Network(nn.Module, ABC):
    def __init__(self, encoder: Stack | None, decoder: Stack, head: Head) -> None:
        super().__init__()
        self.encoder, self.decoder, self.head = encoder, decoder, head
        for each in self.modules():
            if isinstance(each, Embedding):
                each.is_tied = each.weight is head.output.weight

    @abstractmethod
    def forward(self, examples: Sequence[Example]) -> Tensor:
        """Return the final decoder state that predicts each target token, as [tokens, model]."""

    @abstractmethod
    def source_attention(self, examples: Sequence[Example], heads: Sequence[int]) -> list[Tensor]:
        """Return how each example's target, without its end, attends to its source.

        Each tensor is [heads, target, source], on the CPU. Heads count on through `source_layers`.
        """

    @property
    def source_layers(self) -> list[Attention]:
        """The decoder's layers that look at the source."""
        return self.decoder.attention_layers(1 if self.encoder else 0)

    @property
    def device(self) -> torch.device:
        return self.head.output.weight.device

    @property
    def blocks(self) -> list[Block]:
        return [each for each in self.modules() if isinstance(each, Block)]

    @property
    def trained(self) -> dict[str, nn.Parameter]:
        """The parameters that are not frozen, by name."""
        return {name: each for name, each in self.named_parameters() if each.requires_grad}

    def set_dropout(self, rate: float) -> None:
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate

    def _weights_of(
        self, heads: Sequence[int], weights: dict[Attention, Tensor], run: Callable[..., Tensor]
    ) -> Tensor:
        """Return [rows, heads, queries, keys], from a context that fills `weights` as it runs."""
        layers = self.source_layers
        places = [divmod(each, layers[0].heads) for each in heads]
        weights.update({layers[layer]: torch.empty(0) for layer, _ in places})
        run(depth=max(places)[0] + 1)
        return torch.stack([weights[layers[layer]][:, head] for layer, head in places], 1).cpu()


class EncoderDecoder(Network):
    encoder: Stack

    def encode(self, sources: Packed) -> Tensor:
        """Return the encoder's states, as [source tokens, model]."""
        bias = self.encoder.position_bias(sources.width, self.device) + sources.padding_bias()
        context = WholeSequences(sources, sources, bias)
        return self.encoder(sources.tokens, sources.positions, [context])

    def forward(self, examples: Sequence[Example]) -> Tensor:
        inputs, contexts = self._contexts(examples)
        states = self.decoder(inputs.tokens, inputs.positions, contexts)
        forced = len(examples[0].start) - 1  # the same in all of a model's languages
        if not forced:
            return states
        count = len(states) - forced * len(examples)  # or a GPU would have to report it
        return states.index_select(0, (inputs.positions >= forced).nonzero_static(size=count)[:, 0])

    def source_attention(self, examples: Sequence[Example], heads: Sequence[int]) -> list[Tensor]:
        inputs, contexts = self._contexts(examples)
        run = partial(self.decoder, inputs.tokens, inputs.positions, contexts)
        padded = zip(self._weights_of(heads, contexts[1].weights, run), examples, strict=True)
        return [x[:, len(y.start) :][:, : len(y.target) - 1, : len(y.source)] for x, y in padded]

    def _contexts(self, examples: Sequence[Example]) -> tuple[Packed, list[WholeSequences]]:
        """Return the decoder's inputs, and what its self-attention and cross-attention see."""
        sources = Packed([each.source for each in examples], self.device)
        inputs = Packed([[*each.start, *each.target[:-1]] for each in examples], self.device)
        future = torch.full((inputs.width, inputs.width), -torch.inf, device=self.device).triu(1)
        bias = self.decoder.position_bias(inputs.width, self.device) + future
        return inputs, [
            WholeSequences(inputs, inputs, bias),
            WholeSequences(inputs, sources, sources.padding_bias(), self.encode(sources)),
        ]


def frozen_copy[ModuleT: nn.Module](
    module: ModuleT, device: torch.device, dtype: torch.dtype
) -> ModuleT:
    """Return a copy for inference, with its linear layers in `dtype`. Frozen weights are shared."""
    layers = [each for each in module.modules() if isinstance(each, nn.Linear)]
    reduced = {id(parameter) for layer in layers for parameter in layer.parameters()}
    # Seeding deepcopy's memo converts each weight straight from the original.
    converted: dict[int, nn.Module | Tensor] = {}
    if dtype == torch.int8:
        heads = [each for each in module.modules() if isinstance(each, Head)]
        outputs = [each.output for each in heads]
        rotates = any(isinstance(x, Attention) and x.rotary for x in module.modules())
        converted |= {id(each): each.in_int8(rotates) for each in heads}
        for group in (*_sharing_an_input(module), *([x] for x in layers if x not in outputs)):
            if id(group[0]) not in converted:
                converted |= dict.fromkeys(map(id, group), Int8Linear.stacked(group, rotates))
        converted |= {id(x): RmsNorm(x) for x in module.modules() if isinstance(x, nn.RMSNorm)}
    else:
        for p in module.parameters():
            wanted = dtype if id(p) in reduced else p.dtype
            copied = p.detach().to(device, wanted, copy=p.requires_grad)
            converted[id(p)] = nn.Parameter(copied, False)
    return copy.deepcopy(module, converted).to(device).requires_grad_(False).eval()


def _sharing_an_input(module: nn.Module) -> Iterator[list[nn.Linear]]:
    """Yield the layers that `project_each` is given together."""
    for block in (each for each in module.modules() if isinstance(each, Block)):
        for place, each in enumerate(block.sublayers):
            if isinstance(each, Attention):
                yield [each.key, each.value] if place else [each.query, each.key, each.value]
            elif isinstance(each, FeedForward) and each.gated:
                yield [each.up, each.gated]
