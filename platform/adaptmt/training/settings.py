"""The section of a job that sets up training, and the same with every default worked out."""

from dataclasses import dataclass, field
from typing import Literal

from adaptmt.decoding.precision import Precision
from adaptmt.errors import require, require_positive

MAX_RANK = 512


@dataclass(frozen=True, kw_only=True)
class _Common:
    # With neither of these two, a stage ends when it stops gaining on dev.
    steps: int | None = None
    epochs: float | None = None
    patience: int = 2  # checks of dev in a row that may fail to gain
    metric: Literal["bleu", "chrf", "chrf++", "ter"] | None = None  # None goes by the loss
    adam_betas: tuple[float, float] = (0.9, 0.98)
    batches_per_step: int = 2  # over all workers together
    dropout: float | None = None
    max_gradient_norm: float = 1.0
    precision: Precision = "auto"
    allow_worse: bool = field(default=False, compare=False)
    checkpoint_minutes: float = field(default=5.0, compare=False)
    # None leaves these two to the memory that there is.
    gradient_checkpointing: bool | None = field(default=None, compare=False)
    fsdp: bool | None = field(default=None, compare=False)

    @property
    def stops_early(self) -> bool:
        return self.steps is None and self.epochs is None


@dataclass(frozen=True, kw_only=True)
class TrainSection(_Common):
    """What is None here follows the model, the data and the device."""

    learning_rate: float | None = None
    warmup_steps: int | None = None
    batch_tokens: int | None = None
    label_smoothing: float | None = None
    clean: bool = True

    def __post_init__(self) -> None:
        require_positive(self, "steps", "epochs", "patience", "learning_rate", "warmup_steps")
        require_positive(self, "batch_tokens", "batches_per_step", "max_gradient_norm")
        require_positive(self, "checkpoint_minutes")
        require(
            None in (self.steps, self.epochs),
            "epochs and steps each set a stage's length. Give only one",
        )
        require(
            self.stops_early or not self.metric,
            "metric decides when a stage ends, and so does not go with steps or epochs",
        )
        fractions = {
            "label_smoothing": [self.label_smoothing or 0.0],
            "dropout": [self.dropout or 0.0],
            "adam_betas": list(self.adam_betas),
        }
        for name, values in fractions.items():
            require(all(0 <= each < 1 for each in values), f"{name} must be from 0 to below 1")


@dataclass(frozen=True)
class LoraSettings:
    rank: int | None = None  # None trains all the weights

    def __post_init__(self) -> None:
        require_positive(self, "rank")
        require((self.rank or 0) <= MAX_RANK, f"rank must be at most {MAX_RANK}, not {self.rank}")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(_Common):
    """The settings of one stage. A dropout of None keeps the model's own rates."""

    learning_rate: float = 3e-4
    warmup_steps: int = 30
    batch_tokens: int = 600
    label_smoothing: float = 0.1
    lora_rank: int | None = None

    def rate_at(self, step: int) -> float:
        """The rate rises linearly, and then falls with the inverse square root of the step."""
        progress = (step + 1) / self.warmup_steps
        return self.learning_rate * min(progress, progress**-0.5)
