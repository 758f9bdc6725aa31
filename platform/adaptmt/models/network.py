"""The encoder-decoder that every family is mapped onto."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from adaptmt.models.batch import Example, Packed
from adaptmt.models.layers import Attention, Head, Stack

ModuleT = TypeVar("ModuleT", bound=nn.Module)


@dataclass(frozen=True)
class WholeSequences:
    """Attention from packed queries to packed keys, or to themselves without a memory."""

    queries: Packed
    keys: Packed
    bias: Tensor
    memory: Tensor | None = None

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        keys, values = attention.keys_and_values(x if self.memory is None else self.memory)
        queries = self.queries.pad(attention.queries(x))
        mixed = attention.attend(queries, self.keys.pad(keys), self.keys.pad(values), self.bias)
        return self.queries.unpad(mixed)


class Network(nn.Module):
    def __init__(self, encoder: Stack, decoder: Stack, head: Head) -> None:
        super().__init__()
        self.encoder, self.decoder, self.head = encoder, decoder, head

    @property
    def device(self) -> torch.device:
        return self.head.output.weight.device

    def encode(self, sources: Packed) -> Tensor:
        """[source tokens, model]."""
        bias = self.encoder.position_bias(sources.width, self.device) + sources.padding_bias()
        context = WholeSequences(sources, sources, bias)
        return self.encoder(sources.tokens, sources.positions, [context])

    def forward(self, examples: Sequence[Example]) -> Tensor:
        """[target tokens, model]: the final decoder state that predicts each target token."""
        sources = Packed([each.source for each in examples], self.device)
        inputs = Packed([[*each.start, *each.target[:-1]] for each in examples], self.device)
        future = torch.full((inputs.width, inputs.width), -torch.inf, device=self.device).triu(1)
        bias = self.decoder.position_bias(inputs.width, self.device) + future
        contexts = [
            WholeSequences(inputs, inputs, bias),
            WholeSequences(inputs, sources, sources.padding_bias(), self.encode(sources)),
        ]
        states = self.decoder(inputs.tokens, inputs.positions, contexts)
        forced = len(examples[0].start) - 1  # the same in all of a model's languages
        return states[inputs.positions >= forced] if forced else states

    def set_dropout(self, rate: float) -> None:
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = rate


def frozen_copy(module: ModuleT, device: torch.device, dtype: torch.dtype) -> ModuleT:
    """A copy for inference, with its linear layers (and embeddings tied to them) in `dtype`."""
    reduced = {
        id(parameter)
        for layer in module.modules()
        if isinstance(layer, nn.Linear)
        for parameter in layer.parameters()
    }
    # Seeding deepcopy's memo converts each weight straight from the original.
    converted = {
        id(p): nn.Parameter(
            p.detach().to(device, dtype if id(p) in reduced else p.dtype, copy=True), False
        )
        for p in module.parameters()
    }
    return copy.deepcopy(module, converted).to(device).eval()
