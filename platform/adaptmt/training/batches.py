"""Which sentences a step trains on.

Batches follow from the seed and the step alone. So the update is the same for any number of
workers, and a resumed stage needs no sampler state.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adaptmt.models.batch import Example, token_batches
from adaptmt.training.settings import TrainSettings


def shuffled(size: int, seed: str) -> list[int]:
    return random.Random(seed).sample(range(size), size)


def mixed(corpora: Sequence[Sequence[Example]], temperature: float, seed: int) -> list[Example]:
    """All the examples, repeated so that a corpus's share follows size ** (1 / temperature)."""
    largest, found = max(map(len, corpora)), []
    for number, corpus in enumerate(corpora):
        wanted = round(largest * (len(corpus) / largest) ** (1 / temperature))
        copies, rest = divmod(wanted, len(corpus))
        found += [*corpus] * copies
        found += random.Random(f"{seed} mixing {number}").sample(corpus, rest)
    return found


class Batches:
    """Batches of similar length, in epochs."""

    def __init__(self, examples: Sequence[Example], settings: TrainSettings, seed: int) -> None:
        self.examples, self.settings, self.seed = examples, settings, seed
        self._lengths = [example.length for example in examples]
        self._epochs: dict[int, list[list[int]]] = {}
        self._batches_per_epoch = len(self._epoch(0))  # shuffling moves no batch boundary

    def draw(self, step: int) -> list[list[Example]]:
        count = self.settings.batches_per_step
        places = [divmod(step * count + batch, self._batches_per_epoch) for batch in range(count)]
        self._epochs = {epoch: self._epoch(epoch) for epoch, _ in places}
        return [[self.examples[i] for i in self._epochs[epoch][at]] for epoch, at in places]

    def _epoch(self, epoch: int) -> list[list[int]]:
        if epoch in self._epochs:
            return self._epochs[epoch]
        ties = shuffled(len(self.examples), f"{self.seed} examples {epoch}")
        batches = token_batches(self._lengths, self.settings.batch_tokens, ties)
        return [batches[i] for i in shuffled(len(batches), f"{self.seed} batches {epoch}")]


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
        """A domain's sentences in each batch of a step. No batch holds a sentence twice."""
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
