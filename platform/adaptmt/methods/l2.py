"""`l2` penalises the squared distance of the weights from those of the previous stage."""

from dataclasses import dataclass
from functools import partial

from adaptmt.errors import require_positive
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective
from adaptmt.methods.shared.training import Position, SequentialMethod
from adaptmt.training.drift import Drift
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective, Supervised
from adaptmt.workflow.artifacts import ArtifactStore


@dataclass(frozen=True)
class L2Settings:
    weight: float = 0.001

    def __post_init__(self) -> None:
        require_positive(self, "weight")


class L2(SequentialMethod):
    name = "l2"
    sections = (("l2", L2Settings),)
    uses_dev = False

    def own_stage(self, at: Position) -> Stage | None:
        weight = self.job.section(L2Settings).weight
        return self.next_stage(L2Stage, at, weight=weight) if at.old else None


@dataclass(frozen=True, eq=False, kw_only=True)
class L2Stage(Stage):
    method = L2.name

    weight: float

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return partial(objective, weight=self.weight)


def objective(student: Student, weight: float) -> Objective:
    return Objective([Supervised(student.batches), Drift(student.model.network, weight)])
