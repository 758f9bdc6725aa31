"""Loss terms with their data.

A step is a fixed number of batches, whoever computes them, and each term divides by counts over the
whole step.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from adaptmt.models.batch import Tokens, by_example, sent_to
from adaptmt.models.layers import Head
from adaptmt.models.network import Network
from adaptmt.training import losses
from adaptmt.training.batches import Batches, OldBatches
from adaptmt.training.memory import Memory
from adaptmt.training.settings import ScdSettings
from adaptmt.training.teaching import Lesson, sentence_features


class Loss(NamedTuple):
    value: Tensor  # one batch's share of the step's loss
    weight: float = 1.0


class Term(Protocol):
    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        """Steps and batches count from 0."""


@dataclass(frozen=True)
class Method:
    terms: Sequence[Term]
    after_step: Callable[[], None] = lambda: None
    averaged_steps: int = 0  # the result is the mean of the weights after these last steps


@dataclass
class Supervised:
    """Along labelled pairs: cross-entropy with their targets, with a live teacher, or both."""

    batches: Batches
    teacher: Network | None = None
    teacher_weight: float = 1.0
    learns_targets: bool = True

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        batches = self.batches.draw(step)
        tokens = sum(len(example.target) for each in batches for example in each)
        examples = batches[batch]
        logits, found = network.head(network(examples)), {}
        if self.learns_targets:
            targets = [token for example in examples for token in example.target]
            smoothing = self.batches.settings.label_smoothing
            by_token = losses.cross_entropy(
                logits, sent_to(logits.device, torch.tensor(targets)), smoothing
            )
            found["cross_entropy"] = Loss(by_token.sum() / tokens)
        if self.teacher is not None:
            by_token = losses.distillation(logits, self.teacher.head(self.teacher(examples)))
            found["distillation"] = Loss(by_token.sum() / tokens, self.teacher_weight)
        return found


@dataclass
class Imitation:
    """UDA-kNN's term: decoder states from a copy of the target should be those from its source."""

    batches: Batches
    teacher: Network
    copies: Mapping[tuple[int, ...], Tokens]  # each target, encoded as a source

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        batches = self.batches.draw(step)
        tokens = sum(len(example.target) for each in batches for example in each)
        copied = [each._replace(source=self.copies[tuple(each.target)]) for each in batches[batch]]
        errors = network(copied).float() - self.teacher(batches[batch]).float()
        return {"squared_error": Loss(errors.square().sum() / tokens)}


@dataclass
class Replay:
    """SCD's distillation and contrastive terms, each a sum of one mean for every old domain."""

    lessons: Sequence[Lesson]
    batches: OldBatches
    teacher_head: Head
    scd: ScdSettings

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        old = self.batches.batch(step, batch)
        rows = [(self.lessons[domain], index) for domain, index in old.places]
        states = network(old.examples)
        teacher = sent_to(states.device, torch.cat([each.teacher_states[i] for each, i in rows]))
        found = {}
        if self.scd.alpha:
            by_token = losses.distillation(network.head(states), self.teacher_head(teacher))
            found["distillation"] = Loss(_weighted(by_token, old.token_weights), self.scd.alpha)
        if self.scd.beta:
            negatives = [each.negatives[i] for each, i in rows if each.negatives is not None]
            by_sentence = losses.contrastive(
                sentence_features(by_example(states, old.examples), self.scd.feature),
                sentence_features(by_example(teacher, old.examples), self.scd.feature),
                sent_to(states.device, torch.stack(negatives)) if negatives else None,
                self.scd.temperature,
            )
            found["contrastive"] = Loss(_weighted(by_sentence, old.sentence_weights), self.scd.beta)
        return found


@dataclass
class Rehearsal:
    """Distillation from stored soft targets: a sum of one mean for every memory."""

    memories: Sequence[Memory]
    batches: OldBatches
    alpha: float

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        old = self.batches.batch(step, batch)
        rows = [(self.memories[domain], index) for domain, index in old.places]
        logits = network.head(network(old.examples))
        tokens = sent_to(logits.device, torch.cat([each.likeliest[i] for each, i in rows]))
        wanted = sent_to(logits.device, torch.cat([each.probabilities[i] for each, i in rows]))
        by_token = losses.partial_distillation(logits, tokens.long(), wanted)
        return {"distillation": Loss(_weighted(by_token, old.token_weights), self.alpha)}


def _weighted(values: Tensor, weights: list[float]) -> Tensor:
    return (values * sent_to(values.device, torch.tensor(weights, dtype=values.dtype))).sum()
