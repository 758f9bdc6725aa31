"""Word alignment from the model's own attention to the source.

In a few heads, a target token that is fed to the decoder attends to the source token that it
translates (Chen et al., 2020). Those heads are found on lists of names in both languages.
"""

import random
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, batched
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.data.name_lists import parallel_names
from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator

HEADS = 4
LISTS, NAMES_A_LIST = 12, 6

Range = tuple[int, int]  # of characters


class Alignment(NamedTuple):
    source: Tensor  # [source tokens, 2]: where each token starts and ends in its text
    target: Tensor
    weights: Tensor  # [target tokens, source tokens], or that for each of several heads

    def shares(self, source: Range) -> Tensor:
        """Return how much of each target token's attention goes to this part of the source."""
        return self.weights[..., overlapping(self.source, source)].sum(-1)


def overlapping(ranges: Tensor, other: Range) -> Tensor:
    return (ranges[:, 0] < other[1]) & (ranges[:, 1] > other[0])


class Aligner:
    def __init__(self, translator: Translator) -> None:
        self._translator, self._tokenizer = translator, translator.tokenizer

    def align(self, pairs: Sequence[Pair]) -> list[Alignment]:
        """A pair that is too long for the model gets a diagonal."""
        if not pairs:
            return []
        found = self._by_head(pairs, self.heads)
        return [self._mean(found[n]) if n in found else _diagonal(*x) for n, x in enumerate(pairs)]

    def _mean(self, by_head: Alignment) -> Alignment:
        weights = by_head.weights
        if self._tokenizer.prompt:  # what goes to the rest of the prompt says nothing
            weights = functional.normalize(weights, p=1, dim=-1)
        return by_head._replace(weights=weights.mean(0))

    @cached_property
    def heads(self) -> list[int]:
        """The heads that align best, numbered through all the decoder's layers."""
        layers = self._translator.network.source_layers
        every = range(sum(each.heads for each in layers))
        pairs, links = zip(*self._lists(), strict=True)
        scores = torch.zeros(len(every))
        for number, alignment in self._by_head(pairs, every).items():
            # Most of a decoder-only model's heads hardly look at the source, and those lose.
            totals = 1.0 if self._tokenizer.prompt else alignment.weights.sum(-1)
            for source, target in links[number]:
                shares = alignment.shares(source) / totals
                scores += shares[:, overlapping(alignment.target, target)].mean(1).nan_to_num()
        return scores.topk(min(HEADS, len(every))).indices.tolist()

    def _by_head(self, pairs: Sequence[Pair], heads: Sequence[int]) -> dict[int, Alignment]:
        """Align the pairs that fit the model, without its signals and the ends of sentences."""
        tokenizer, found = self._tokenizer, {}
        signals = len(tokenizer.source_prefix)
        examples = tokenizer.encode_pairs(pairs, as_they_are=True)
        attention = self._translator.source_attention([*examples.values()], heads)
        for (number, example), weights in zip(examples.items(), attention, strict=True):
            source = tokenizer.offsets(pairs[number][0], example.source[signals:-1], False)
            target = tokenizer.offsets(pairs[number][1], example.target[:-1], True)
            sides = (torch.tensor(each, dtype=torch.long).view(-1, 2) for each in (source, target))
            found[number] = Alignment(*sides, weights[..., signals:-1])  # type: ignore[call-arg]
        return found

    def _lists(self) -> list[tuple[Pair, list[tuple[Range, Range]]]]:
        """Return lists of names in both languages, with the places of each name.

        The orders differ, so that a head which only counts positions scores badly.
        """
        tokenizer, dice, found = self._tokenizer, random.Random(0), []
        names = parallel_names(tokenizer.src, tokenizer.tgt)
        sources = tokenizer.encode_sources([source for source, _ in names])
        targets = tokenizer.encode_targets([target for _, target in names])
        # The fewer tokens a name takes, the better the model knows it.
        sizes = {name: len(x) + len(y) for name, x, y in zip(names, sources, targets, strict=True)}
        known = sorted(names, key=sizes.__getitem__)[: LISTS * NAMES_A_LIST]
        for some in batched(dice.sample(known, len(known)), NAMES_A_LIST):
            shuffled = dice.sample(some, len(some))
            source, source_places = _listed([name for name, _ in some])
            target, target_places = _listed([name for _, name in shuffled])
            places = [target_places[shuffled.index(each)] for each in some]
            found.append(((source, target), list(zip(source_places, places, strict=True))))
        return found


def _listed(names: Sequence[str]) -> tuple[str, list[Range]]:
    starts = accumulate((len(each) + 2 for each in names), initial=0)
    return ", ".join(names), [(x, x + len(y)) for x, y in zip(starts, names, strict=False)]


def _diagonal(source: str, target: str, pieces: int = 100) -> Alignment:
    edges = (torch.linspace(0, len(each), pieces + 1).long() for each in (source, target))
    return Alignment(*(each.unfold(0, 2, 1) for each in edges), torch.eye(pieces))  # type: ignore[call-arg]
