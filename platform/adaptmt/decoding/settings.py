"""The section of a job that sets up decoding."""

import math
from dataclasses import dataclass, field

from adaptmt.decoding.precision import DecodePrecision
from adaptmt.errors import require, require_positive

MAX_BEAM = 32
AUTO_MARGIN = 1.5


@dataclass(frozen=True)
class DecodeSettings:
    beam: int = 4
    length_penalty: float = 1.0
    max_length_ratio: float = 3.0
    sample: bool = False
    temperature: float = 1.0
    precision: DecodePrecision = "auto"
    batch_tokens: int | None = field(default=None, compare=False)
    prune: float | None = None  # 0 for no pruning

    def __post_init__(self) -> None:
        require_positive(self, "beam", "max_length_ratio", "temperature", "batch_tokens")
        require((self.prune or 0) >= 0, f"prune must not be negative, but is {self.prune}")
        require(self.beam <= MAX_BEAM, f"beam must be at most {MAX_BEAM}, not {self.beam}")

    @property
    def beams(self) -> int:
        return 1 if self.sample else self.beam

    @property
    def margin(self) -> float:
        """The most that a beam's log-probability may fall behind the best before it is given up.

        Whoever names a precision wants to know what is computed, and gets the whole beam.
        """
        if self.prune is None and self.precision == "auto":
            return AUTO_MARGIN
        return self.prune or math.inf
