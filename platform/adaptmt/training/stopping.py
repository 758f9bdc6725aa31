"""Deciding on dev when a stage ends, which weights it keeps, and whether it has done harm."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from adaptmt.errors import require
from adaptmt.models.network import Network
from adaptmt.training.checkpoints import History
from adaptmt.training.dev import DevSet, Measured, measure
from adaptmt.training.fsdp import local
from adaptmt.training.settings import TrainSettings

# The keys that a check adds to its step's row of losses.
DEV, OLD_DEV, ACCURACY = "dev", "old_dev", "dev_accuracy"
SCORE, OLD_ACCURACY = "dev_score", "old_dev_accuracy"  # only with a metric
CHECKS_AN_EPOCH, MIN_INTERVAL, MAX_INTERVAL = 3, 5, 500
MIN_GAIN = 0.002  # nats a token, or 0.2 points of a metric
MAX_EPOCHS = 100
DIVERGED = 2.0  # times the dev loss at the start
STANDARD_ERRORS = 3.0
LOWER_RATE = "Try a lower train.learning_rate, or the method's own if it has one."


@dataclass
class Validation:
    """Dev sets of the domains that a stage learns, and what it may see of the old ones."""

    new: Sequence[DevSet]
    old: Sequence[DevSet]
    settings: TrainSettings
    score: Callable[[], float] | None = None  # of the new domains, by the settings' metric

    def begin(self, network: Network) -> None:
        self._first = self._measured(network, self.new)
        self.start = self._row(self._first, old=[])  # only the new domains are held to it

    def check(self, network: Network) -> dict[str, float]:
        self._last = self._measured(network, self.new)
        return self._row(self._last, self._measured(network, self.old))

    def costs(self, row: dict[str, float]) -> tuple[float, float | None]:
        """Return how badly a check did on the new domains, and on any old ones.

        Beside a metric stands the old domains' share of right tokens, which is on a like scale.
        """
        if not self.score:
            return row[DEV], row.get(OLD_DEV)
        sign = 1 if self.settings.metric == "ter" else -1
        return sign * row[SCORE] / 100, -row[OLD_ACCURACY] if OLD_DEV in row else None

    def require_no_worse(self, network: Network) -> dict[str, float]:
        """Check the end of a stage of fixed length.

        The loss would blame a model that is too sure of itself, but translates well. So it is worse
        only if its share of right tokens has fallen by more than chance explains.
        """
        row, pairs = self.check(network), zip(self._first, self._last, strict=True)
        gains = torch.cat([after.right_tokens - before.right_tokens for before, after in pairs])
        is_worse = gains.sum() < -STANDARD_ERRORS * gains.norm()
        require(
            self.settings.allow_worse or not is_worse,
            f"the stage ends below where it began: its share of right tokens on dev fell from "
            f"{self.start[ACCURACY]:.0%} to {row[ACCURACY]:.0%}. {LOWER_RATE} Or "
            "leave out train.steps and train.epochs so that it ends by itself. To keep such a "
            "model, set train.allow_worse=true.",
        )
        return row

    def _measured(self, network: Network, sets: Sequence[DevSet]) -> list[Measured]:
        return [measure(network, each, self.settings) for each in sets]

    def _row(self, new: list[Measured], old: list[Measured]) -> dict[str, float]:
        row = {DEV: fmean(x.loss for x in new), ACCURACY: fmean(x.accuracy for x in new)}
        # The old domains together weigh as much as the new one, however many they are.
        row |= {OLD_DEV: fmean(each.loss for each in old)} if old else {}
        if self.score:
            row[SCORE] = self.score()
            row |= {OLD_ACCURACY: fmean(each.accuracy for each in old)} if old else {}
        return row


class EarlyStopping:
    """All that it decides follows from the history, so a resumed stage decides the same."""

    def __init__(self, validation: Validation, steps_an_epoch: float) -> None:
        self.validation, self._settings = validation, validation.settings
        interval = round(steps_an_epoch / CHECKS_AN_EPOCH)
        self.interval = min(max(interval, MIN_INTERVAL), MAX_INTERVAL)
        self._most_steps = MAX_EPOCHS * max(steps_an_epoch, self.interval)
        # The old domains favour whatever has moved least, so they get their say after an epoch.
        self._an_epoch = min(steps_an_epoch, CHECKS_AN_EPOCH * self.interval)

    def best_step(self, history: History) -> int:
        """Return the step whose weights are kept, which is 0 if no check has beaten the start."""
        start, best, least = self._start, 0, math.inf
        for step, new, old in self._checks(history):
            if step < self._an_epoch:
                best = self._best_for_the_new(history[:step])
            elif old is None:
                return self._best_for_the_new(history)
            elif new < start - MIN_GAIN and new + old < least - MIN_GAIN:
                best, least = step, new + old
        return best

    def is_over(self, history: History) -> bool:
        """The old domains often dip and recover, so a stage goes on while the new one gains."""
        if not history or len(history) % self.interval:
            return False
        gains = self.best_step(history), self._best_for_the_new(history)
        idle = len(history) - max(*gains, self._settings.warmup_steps)
        return idle >= self._settings.patience * self.interval or len(history) >= self._most_steps

    def _best_for_the_new(self, history: History) -> int:
        best, least = 0, self._start
        for step, new, _ in self._checks(history):
            if new < least - MIN_GAIN:
                best, least = step, new
        return best

    @property
    def _start(self) -> float:
        return self.validation.costs(self.validation.start)[0]

    def _checks(self, history: History) -> Iterator[tuple[int, float, float | None]]:
        steps = range(self.interval, len(history) + 1, self.interval)
        return ((step, *self.validation.costs(history[step - 1])) for step in steps)

    def require_no_divergence(self, history: History) -> None:
        first, last = self.validation.start[DEV], history[-1][DEV]
        require(
            self._settings.allow_worse or self.best_step(history) > 0 or last < DIVERGED * first,
            f"the stage diverged: its dev loss rose from {first:.2f} to {last:.2f} in "
            f"{len(history):,} steps. {LOWER_RATE}",
        )


def weights_of(network: Network) -> list[Tensor]:
    """Copy this worker's part of the weights that are being trained to the CPU."""
    return [local(x).detach().to("cpu", copy=True) for x in network.trained.values()]


def set_weights(network: Network, weights: Sequence[Tensor]) -> None:
    for weight, value in zip(network.trained.values(), weights, strict=True):
        local(weight).detach().copy_(value)
