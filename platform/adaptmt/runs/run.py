"""A run: one method on one order with one seed, and every score that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from adaptmt.methods.method import Schedule
from adaptmt.methods.shared.scoring import Score
from adaptmt.runs.job import Job
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Goals
from adaptmt.workflow.step import Step


@dataclass(frozen=True)
class Measurement:
    """One row of the results, before its scores are known."""

    stage: int
    domain: str
    split: str
    score: Score
    is_general: bool
    learnt_at: int | None  # the stage, or None for a domain that the run is not judged on


@dataclass(frozen=True, kw_only=True)
class Run(Schedule):
    method: str  # or a variant's name
    job: Job  # with this method and this seed alone
    languages: dict[str, list[str]]  # the directions of the order's domains
    measurements: list[Measurement]
    kept: int | None  # the stage that it ends with. None while a round has yet to be checked

    def goals(self, store: ArtifactStore) -> Goals:
        if self.rounds:
            yield from self.rounds.unfold(store)
        yield self.as_far_as_known(store).steps

    def as_far_as_known(self, store: ArtifactStore) -> Run:
        """Leave out the rounds that dev scores have ruled out, or have not yet called for."""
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
    def steps(self) -> list[Step]:
        """The last domain's buffers count too, so that its files can go once the job is done."""
        buffers = [each for stage in self.buffers.values() for each in stage.values()]
        return [*self.checks, *(each.score for each in self.measurements), *buffers]

    @property
    def identity(self) -> list[object]:
        """The names and settings that decide its scores."""
        names: list[object] = [each.score.name for each in self.measurements]
        return [*names, self.rounds.patience, self.job.eval.stages] if self.rounds else names

    @property
    def checks(self) -> Sequence[Step]:
        return self.rounds.checks[: len(self.systems)] if self.rounds else ()

    @property
    def title(self) -> str:
        seed = f" seed {self.job.seed}" if self.job.seeds else ""
        return f"{self.method} {' > '.join(self.order)}".strip() + seed
