"""A course: one method on one order with one seed, and every score that it reports."""

from dataclasses import dataclass

from adaptmt.experiments.job import Job
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.steps.teaching import AnyMemory
from adaptmt.experiments.steps.translation import Score
from adaptmt.experiments.system import System


@dataclass(frozen=True)
class Measurement:
    """One row of the results, before it is known."""

    stage: int
    domain: str
    split: str
    score: Score


@dataclass(frozen=True)
class Course:
    """With a system for each domain, the order is one domain. A kNN method's stages are rounds."""

    method: str  # or a variant's name
    job: Job  # with this method and this seed alone
    order: Order
    languages: dict[str, list[str]]  # the directions of the order's domains
    systems: dict[int, System]  # by stage
    measurements: list[Measurement]
    learnt_at: dict[str, int]  # the domains that it is judged on, with the stage of each
    memories: dict[int, dict[str, AnyMemory]]  # those of `scd-plus`, by stage and domain

    @property
    def general(self) -> str | None:
        """The name of the general text, which is scored but counts towards no mean."""
        return self.job.general.absolute().name if self.job.general else None

    @property
    def title(self) -> str:
        seed = f" seed {self.job.seed}" if self.job.seeds else ""
        return f"{self.method} {' > '.join(self.order)}".strip() + seed
