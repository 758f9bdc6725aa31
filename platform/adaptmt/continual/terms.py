"""Loss terms with their data. A method is a list of these.

A step is a fixed number of batches, whoever computes them. Each term draws them from the seed and
the step alone, and divides by counts over the whole step. So the update is the same for any number
of workers, and a resumed stage needs no sampler state.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from adaptmt.continual import losses
from adaptmt.continual.settings import ScdSettings, TrainSettings
from adaptmt.continual.teaching import Lesson, sentence_features
from adaptmt.models.batch import Example, Tokens, token_batches
from adaptmt.models.layers import Head
from adaptmt.models.network import Network


class Loss(NamedTuple):
    value: Tensor  # one batch's share of the step's loss
    weight: float = 1.0


class Term(Protocol):
    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        """Steps and batches count from 0."""


def shuffled(size: int, seed: str) -> list[int]:
    return random.Random(seed).sample(range(size), size)


class Supervised:
    """Cross-entropy on labelled pairs, in batches of similar length."""

    def __init__(
        self, examples: Sequence[Example], start: Tokens, settings: TrainSettings, seed: int
    ) -> None:
        self.examples, self.start, self.settings, self.seed = examples, start, settings, seed
        self._lengths = [max(map(len, example)) for example in examples]
        self._epochs: dict[int, list[list[int]]] = {}
        self._batches_per_epoch = len(self._epoch(0))  # shuffling moves no batch boundary

    def draw(self, step: int) -> list[list[Example]]:
        count = self.settings.batches_per_step
        places = [divmod(step * count + batch, self._batches_per_epoch) for batch in range(count)]
        self._epochs = {epoch: self._epoch(epoch) for epoch, _ in places}
        return [[self.examples[i] for i in self._epochs[epoch][at]] for epoch, at in places]

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        batches = self.draw(step)
        tokens = sum(len(target) for each in batches for _, target in each)
        targets = [token for _, target in batches[batch] for token in target]
        logits = network.head(network(batches[batch], self.start))
        by_token = losses.cross_entropy(
            logits, torch.tensor(targets, device=logits.device), self.settings.label_smoothing
        )
        return {"cross_entropy": Loss(by_token.sum() / tokens)}

    def _epoch(self, epoch: int) -> list[list[int]]:
        if epoch in self._epochs:
            return self._epochs[epoch]
        ties = shuffled(len(self.examples), f"{self.seed} examples {epoch}")
        batches = token_batches(self._lengths, self.settings.batch_tokens, ties)
        return [batches[i] for i in shuffled(len(batches), f"{self.seed} batches {epoch}")]


@dataclass
class Replay:
    """SCD's distillation and contrastive terms, each a sum of one mean for every old domain.

    The old domains share one mixed batch, so a step costs the same however many there are.
    """

    lessons: Sequence[Lesson]
    teacher_head: Head
    start: Tokens
    train: TrainSettings
    scd: ScdSettings
    seed: int

    def __post_init__(self) -> None:
        share = self.scd.replay_ratio * self.train.batch_tokens / len(self.lessons)
        self._sentences = []  # from each domain, in a batch
        for lesson in self.lessons:
            size = len(lesson.examples)
            mean_length = sum(max(map(len, example)) for example in lesson.examples) / size
            self._sentences.append(min(max(round(share / mean_length), 1), size))

    def draw(self, step: int, domain: int) -> list[list[int]]:
        """A domain's sentences in each batch of a step. No batch holds a sentence twice."""
        size, count = len(self.lessons[domain].examples), self._sentences[domain]
        first = step * self.train.batches_per_step
        places = [divmod(first + i, size // count) for i in range(self.train.batches_per_step)]
        epochs = {epoch for epoch, _ in places}
        orders = {epoch: shuffled(size, f"{self.seed} replay {domain} {epoch}") for epoch in epochs}
        return [orders[epoch][at * count : (at + 1) * count] for epoch, at in places]

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        rows: list[tuple[Lesson, int]] = []
        token_weights: list[float] = []
        sentence_weights: list[float] = []
        for domain, lesson in enumerate(self.lessons):
            batches = self.draw(step, domain)
            tokens = [sum(len(lesson.examples[i][1]) for i in each) for each in batches]
            rows += [(lesson, i) for i in batches[batch]]
            token_weights += [1 / sum(tokens)] * tokens[batch]
            sentence_weights += [1 / sum(map(len, batches))] * len(batches[batch])

        states = network([lesson.examples[i] for lesson, i in rows], self.start)
        lengths = [len(lesson.examples[i][1]) for lesson, i in rows]
        teacher = torch.cat([lesson.teacher_states[i] for lesson, i in rows]).to(states.device)
        found = {}
        if self.scd.alpha:
            by_token = losses.distillation(network.head(states), self.teacher_head(teacher))
            found["distillation"] = Loss(_weighted(by_token, token_weights), self.scd.alpha)
        if self.scd.beta:
            negatives = [each.negatives[i] for each, i in rows if each.negatives is not None]
            by_sentence = losses.contrastive(
                sentence_features(states.split(lengths), self.scd.feature),
                sentence_features(teacher.split(lengths), self.scd.feature),
                torch.stack(negatives).to(states.device),
                self.scd.temperature,
            )
            found["contrastive"] = Loss(_weighted(by_sentence, sentence_weights), self.scd.beta)
        return found


def _weighted(values: Tensor, weights: list[float]) -> Tensor:
    return (values * values.new_tensor(weights)).sum()
