"""The section of a job that sets up training."""

from dataclasses import dataclass, field

from adaptmt.decoding.precision import Precision
from adaptmt.errors import require, require_positive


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
        """The rate rises linearly, and then falls with the inverse square root of the step."""
        progress = (step + 1) / self.warmup_steps
        return self.learning_rate * min(progress, progress**-0.5)
