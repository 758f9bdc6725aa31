"""Which sentences a step trains on.

Batches follow from the seed and the step alone. So the update is the same for any number of
workers, and a resumed stage needs no sampler state.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adaptmt.models.batch import Example, batch_bounds
from adaptmt.training.dataset import Dataset, Indexes
from adaptmt.training.settings import TrainSettings


def shuffled(size: int, seed: str) -> list[int]:
    return random.Random(seed).sample(range(size), size)


class Batches:
    """Batches of similar length, in epochs. Only their indexes are held in memory."""

    def __init__(self, examples: Sequence[Example], settings: TrainSettings, seed: int) -> None:
        self.examples, self.settings, self.seed = examples, settings, seed
        known = examples.lengths if isinstance(examples, Dataset) else None
        self._lengths = np.array([each.length for each in examples]) if known is None else known
        self._bounds = batch_bounds(np.sort(self._lengths)[::-1], settings.batch_tokens)
        self._epochs: dict[int, tuple[Indexes, Indexes]] = {}

    @property
    def steps_an_epoch(self) -> float:
        return (len(self._bounds) - 1) / self.settings.batches_per_step

    def draw(self, step: int) -> list[list[Example]]:
        return [[self.examples[index] for index in batch] for batch in self.indexes(step)]

    def indexes(self, step: int) -> list[list[int]]:
        count, bounds, found = self.settings.batches_per_step, self._bounds, []
        places = [divmod(step * count + batch, len(bounds) - 1) for batch in range(count)]
        self._epochs = {x: self._epochs.get(x) or self._epoch(x) for x in dict(places)}
        for epoch, place in places:
            longest_first, batches = self._epochs[epoch]
            found.append(
                longest_first[bounds[batches[place]] : bounds[batches[place] + 1]].tolist()
            )
        return found

    def _epoch(self, epoch: int) -> tuple[Indexes, Indexes]:
        """Return the order of the examples and that of the batches. Shuffling moves no bound."""
        ties = np.array(shuffled(len(self.examples), f"{self.seed} examples {epoch}"))
        batches = np.array(shuffled(len(self._bounds) - 1, f"{self.seed} batches {epoch}"))
        return ties[np.argsort(-self._lengths[ties], stable=True)], batches


class OldBatch(NamedTuple):
    places: list[tuple[int, int]]  # each sentence's domain, and its index there
    examples: list[Example]
    # Over a whole step, each domain's weights add up to 1.
    token_weights: list[float]
    sentence_weights: list[float]


@dataclass
class OldBatches:
    """One batch for all the old domains, so that a step costs the same however many there are."""

    domains: Sequence[Sequence[Example]]
    ratio: float  # its tokens, over those of a batch of the new domain
    settings: TrainSettings
    seed: int

    def __post_init__(self) -> None:
        share = self.ratio * self.settings.batch_tokens / len(self.domains)
        self._sentences = []  # from each domain, in a batch
        for examples in self.domains:
            mean_length = sum(example.length for example in examples) / len(examples)
            self._sentences.append(min(max(round(share / mean_length), 1), len(examples)))
        self._orders: list[dict[int, list[int]]] = [{} for _ in self.domains]  # by epoch

    def draw(self, step: int, domain: int) -> list[list[int]]:
        """Return a domain's sentences in each batch of a step. No batch holds a sentence twice."""
        size, count = len(self.domains[domain]), self._sentences[domain]
        batches = self.settings.batches_per_step
        places = [divmod(step * batches + i, size // count) for i in range(batches)]
        orders = self._orders[domain] = {
            epoch: self._orders[domain].get(epoch)
            or shuffled(size, f"{self.seed} replay {domain} {epoch}")
            for epoch in {epoch for epoch, _ in places}
        }
        return [orders[epoch][at * count : (at + 1) * count] for epoch, at in places]

    def batch(self, step: int, batch: int) -> OldBatch:
        found = OldBatch([], [], [], [])
        for domain, examples in enumerate(self.domains):
            batches = self.draw(step, domain)
            tokens = [sum(len(examples[i].target) for i in each) for each in batches]
            found.places.extend((domain, i) for i in batches[batch])
            found.examples.extend(examples[i] for i in batches[batch])
            found.token_weights.extend([1 / sum(tokens)] * tokens[batch])
            found.sentence_weights.extend([1 / sum(map(len, batches))] * len(batches[batch]))
        return found
