"""Loss terms with their data.

A step is a fixed number of batches, whoever computes them, and each term divides by counts over the
whole step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from adaptmt.models.batch import Example, sent_to
from adaptmt.models.network import Network
from adaptmt.training import losses
from adaptmt.training.batches import Batches
from adaptmt.training.dev import DevSet


class Loss(NamedTuple):
    value: Tensor  # one batch's share of the step's loss
    weight: float = 1.0


class Term(Protocol):
    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        """Steps and batches count from 0."""


@dataclass(frozen=True)
class Objective:
    terms: Sequence[Term]
    after_step: Callable[[], None] = lambda: None
    averaged: float = 0.0  # a stage of fixed length ends with the mean of this last share of it
    old_dev: Sequence[DevSet] = ()  # of each old domain, for a stage that stops early


@dataclass
class Supervised:
    """The cross-entropy on labelled pairs, against their targets, a live teacher, or both."""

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
            by_token = cross_entropies(logits, examples, self.batches.settings.label_smoothing)
            found["cross_entropy"] = Loss(by_token.sum() / tokens)
        if self.teacher is not None:
            by_token = losses.distillation(logits, self.teacher.head(self.teacher(examples)))
            found["distillation"] = Loss(by_token.sum() / tokens, self.teacher_weight)
        return found


def cross_entropies(logits: Tensor, examples: Sequence[Example], smoothing: float = 0.0) -> Tensor:
    """Return the loss of each of the examples' target tokens."""
    targets = torch.tensor([token for example in examples for token in example.target])
    return losses.cross_entropy(logits, sent_to(logits.device, targets), smoothing)


def weighted_sum(values: Tensor, weights: list[float]) -> Tensor:
    return (values * sent_to(values.device, torch.tensor(weights, dtype=values.dtype))).sum()
