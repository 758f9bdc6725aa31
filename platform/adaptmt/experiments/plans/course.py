"""A course: one method on one order with one seed, and every score that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from adaptmt.experiments.job import SEQUENTIAL_METHODS, Job
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.plans.rounds import Rounds
from adaptmt.experiments.steps.teaching import AnyMemory
from adaptmt.experiments.steps.translation import Score
from adaptmt.experiments.store import Store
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
    kept: int | None  # the stage that it ends with. None while a round has yet to be checked
    rounds: Rounds | None = None  # if they may stop early

    def as_far_as_known(self, store: Store) -> Course:
        """Without the rounds that dev scores have ruled out, or have not yet called for."""
        if self.rounds is None:
            return self
        last, kept = self.rounds.verdict(store)
        scored = range(last + 1) if self.job.eval.stages == "all" else [kept]
        return replace(
            self,
            systems={stage: each for stage, each in self.systems.items() if stage <= last},
            measurements=[each for each in self.measurements if each.stage in scored],
            kept=kept,
        )

    @property
    def identity(self) -> list[object]:
        """All that decides its scores."""
        names: list[object] = [each.score.name for each in self.measurements]
        return [*names, self.rounds.patience, self.job.eval.stages] if self.rounds else names

    @property
    def is_sequence(self) -> bool:
        """Whether it learns domain after domain."""
        return self.job.method in SEQUENTIAL_METHODS

    @property
    def checks(self) -> Sequence[Score]:
        return self.rounds.checks[: len(self.systems)] if self.rounds else ()

    @cached_property
    def domains(self) -> set[str]:
        """Those that it is scored on. General text is not one, and counts towards no mean."""
        general = self.job.general and self.job.general.absolute().name
        scored = {each.domain for each in self.measurements}
        return scored - {general, *(f"{general}:{name}" for name in self.order)}

    @property
    def title(self) -> str:
        seed = f" seed {self.job.seed}" if self.job.seeds else ""
        return f"{self.method} {' > '.join(self.order)}".strip() + seed
