"""The sections of a job that set up training and its methods."""

from dataclasses import dataclass, field

from adaptmt.decoding.precision import Precision
from adaptmt.errors import require, require_not_negative, require_positive
from adaptmt.training.teaching import Feature


@dataclass(frozen=True)
class TrainSettings:
    steps: int = 150
    learning_rate: float = 3e-4
    warmup_steps: int = 30
    adam_betas: tuple[float, float] = (0.9, 0.98)
    batch_tokens: int = 600
    batches_per_step: int = 2  # over all workers together
    label_smoothing: float = 0.1
    dropout: float | None = None  # None keeps the model's own rates
    max_gradient_norm: float = 1.0
    precision: Precision = "auto"
    checkpoint_minutes: float = field(default=5.0, compare=False)

    def __post_init__(self) -> None:
        require_positive(self, "steps", "learning_rate", "warmup_steps", "batch_tokens")
        require_positive(self, "batches_per_step", "max_gradient_norm", "checkpoint_minutes")
        fractions = {
            "label_smoothing": [self.label_smoothing],
            "dropout": [self.dropout or 0.0],
            "adam_betas": list(self.adam_betas),
        }
        for name, values in fractions.items():
            require(all(0 <= each < 1 for each in values), f"{name} must be from 0 to below 1")

    def rate_at(self, step: int) -> float:
        """Linear warm-up, then the inverse square root. Steps count from 0."""
        progress = (step + 1) / self.warmup_steps
        return self.learning_rate * min(progress, progress**-0.5)


@dataclass(frozen=True)
class ScdSettings:
    alpha: float = 0.5
    beta: float = 0.5
    temperature: float = 0.1
    feature: Feature = "mean"
    replay_ratio: float = 0.5  # old-domain tokens in a batch, over train.batch_tokens

    def __post_init__(self) -> None:
        require_positive(self, "temperature", "replay_ratio")
        require_not_negative(self, "alpha", "beta")


@dataclass(frozen=True)
class ScdPlusSettings:
    alpha: float = 1.0
    replay_ratio: float = 1.0
    sentences: int = 2000
    averaged: float = 0.3  # the last share of a stage's steps, whose weights are averaged

    def __post_init__(self) -> None:
        require_positive(self, "alpha", "replay_ratio", "sentences")
        require(0 <= self.averaged <= 1, "averaged must be from 0 to 1")


@dataclass(frozen=True)
class JointSettings:
    temperature: float = 5.0

    def __post_init__(self) -> None:
        require(self.temperature >= 1, "temperature must be at least 1")


@dataclass(frozen=True)
class AdapterSettings:
    size: int = 64
    learning_rate: float = 1e-3
    # Behind a frozen output layer, adapters can flatten a distribution only by spoiling it.
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "size", "learning_rate")
        require(0 <= self.label_smoothing < 1, "label_smoothing must be from 0 to below 1")


@dataclass(frozen=True)
class L2Settings:
    weight: float = 0.001

    def __post_init__(self) -> None:
        require_positive(self, "weight")


@dataclass(frozen=True)
class EwcSettings:
    weight: float = 0.01
    sentences: int = 200  # dev pairs of each old domain, at a backward pass each

    def __post_init__(self) -> None:
        require_positive(self, "weight", "sentences")


@dataclass(frozen=True)
class TkdSettings:
    alpha: float = 0.5

    def __post_init__(self) -> None:
        require_positive(self, "alpha")


@dataclass(frozen=True)
class LfrSettings:
    """For the search. Where they are None, it follows the `train` section."""

    steps: int | None = None
    learning_rate: float | None = None
    weight: float = 1.0  # of the reward for moving
    dropout: float = 0.1

    def __post_init__(self) -> None:
        require_positive(self, "steps", "learning_rate")
        require_not_negative(self, "weight")
        # Without it the student equals its teacher, and every gradient is zero.
        require(0 < self.dropout < 1, "dropout must be above 0 and below 1")
