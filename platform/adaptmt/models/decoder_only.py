"""The network of a decoder-only model, which reads the source as a part of its prompt."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn

from adaptmt.models.batch import Example, Packed, Tokens, sent_to
from adaptmt.models.layers import Attention, Head, Stack
from adaptmt.models.network import Network


class Rotary(nn.Module):
    """Rotary position embeddings (Su et al., 2021), after the norms that some families add."""

    def __init__(self, tables: Tensor, norms: Sequence[nn.Module] = ()) -> None:
        """`tables` holds cosines and signed sines, as [positions, 2, 1, size]."""
        super().__init__()
        self.tables = nn.Buffer(tables, persistent=False)
        self.norms = nn.ModuleList(norms) if norms else None

    def forward(self, queries: Tensor, keys: Tensor, positions: Tensor) -> list[Tensor]:
        (cosines, sines), both = self.tables[positions].unbind(-3), [queries, keys]
        if self.norms:
            both = [norm(each.float()) for norm, each in zip(self.norms, both, strict=True)]
        turned = (torch.addcmul(x * cosines, x.roll(x.size(-1) // 2, -1), sines) for x in both)
        return [each.to(queries.dtype) for each in turned]


class Prompted:
    """Causal attention over sequences that follow a few prefixes, each of which is computed once.

    The prefixes are the first rows. Each row's keys are those of its prefix, and then its own.
    """

    def __init__(
        self, examples: Sequence[Example], sequences: Sequence[Tokens], device: torch.device
    ) -> None:
        prefixes = [*filter(None, dict.fromkeys(tuple(each.prefix) for each in examples))]
        rows = [*map(list, prefixes), *sequences]
        self.packed, self.first_row = Packed(rows, device), len(prefixes)
        self.starts = [*accumulate(map(len, rows), initial=0)]
        by_prefix = {each: (self.starts[n], len(each)) for n, each in enumerate(prefixes)}
        shared = [(0, 0)] * len(prefixes) + [
            by_prefix.get(tuple(x.prefix), (0, 0)) for x in examples
        ]
        own = [(start, len(row)) for start, row in zip(self.starts, rows, strict=False)]
        slots = torch.cat([_ranges(shared), _ranges(own)], 1)
        self.first_key = slots.size(1) - self.packed.width
        self.slots, self.present = sent_to(device, slots.clamp(min=0)), sent_to(device, slots >= 0)
        positions = [
            x + n for (_, x), row in zip(shared, rows, strict=True) for n in range(len(row))
        ]
        self.positions = sent_to(device, torch.tensor(positions))
        future = torch.full((self.packed.width, slots.size(1)), -torch.inf, device=device)
        padding = torch.where(self.present, 0.0, -torch.inf)[:, None, None]
        self.bias = padding + future.triu(self.first_key + 1)
        # A layer that is a key of one of these leaves its weights there, or its keys and values.
        self.weights: dict[Attention, Tensor] = {}
        self.cache: dict[Attention, list[Tensor]] = {}

    def __call__(self, attention: Attention, x: Tensor) -> Tensor:
        queries, *fresh = attention.queries_keys_and_values(x, self.positions)
        if attention in self.cache:
            self.cache[attention] = fresh
        queries, (keys, values) = self.packed.pad(queries), map(self.by_row, fresh)
        if attention in self.weights:
            self.weights[attention] = attention.weights(queries, keys, self.bias)
        return self.packed.unpad(attention.attend(queries, keys, values, self.bias))

    def by_row(self, packed: Tensor) -> Tensor:
        """Turn [tokens, heads, size] into [rows, heads, keys, size]."""
        gathered = packed.index_select(0, self.slots.flatten())
        return gathered.unflatten(0, self.slots.shape).transpose(1, 2)


def _ranges(spans: Sequence[tuple[int, int]]) -> Tensor:
    """Return a row of indexes for each start and length, filled up with -1."""
    starts, lengths = torch.tensor(spans).split(1, 1)
    steps = torch.arange(int(lengths.max()))
    return torch.where(steps < lengths, starts + steps, -1)


class DecoderOnly(Network):
    def __init__(self, decoder: Stack, head: Head) -> None:
        super().__init__(None, decoder, head)

    def forward(self, examples: Sequence[Example]) -> Tensor:
        context = self._forcing(examples)
        ends = zip(context.starts[context.first_row + 1 :], examples, strict=True)
        wanted = torch.tensor([x for end, y in ends for x in range(end - len(y.target), end)])
        return self._run(context).index_select(0, sent_to(self.device, wanted))

    def source_attention(self, examples: Sequence[Example], heads: Sequence[int]) -> list[Tensor]:
        context, found = self._forcing(examples), []
        padded = self._weights_of(heads, context.weights, partial(self._run, context))
        for weights, (source, target, start, _) in zip(
            padded[context.first_row :], examples, strict=True
        ):
            fed = weights[:, len(source) + len(start) :][:, : len(target) - 1]
            found.append(fed[..., context.first_key :][..., : len(source)])
        return found

    def prefill(self, examples: Sequence[Example]) -> Prompted:
        """Compute the keys and values of all but the last token of each prompt."""
        sequences = [[*each.source, *each.start[:-1]] for each in examples]
        context = Prompted(examples, sequences, self.device)
        context.cache = {each: [] for each in self.source_layers}
        self._run(context)
        context.slots, context.present = (
            each[context.first_row :] for each in (context.slots, context.present)
        )
        return context

    def _forcing(self, examples: Sequence[Example]) -> Prompted:
        sequences = [[*each.source, *each.start, *each.target[:-1]] for each in examples]
        return Prompted(examples, sequences, self.device)

    def _run(self, context: Prompted, depth: int | None = None) -> Tensor:
        return self.decoder(context.packed.tokens, context.positions, [context], depth)
