"""`tkd` distils the previous stage's model on the new domain's pairs."""

from dataclasses import dataclass
from functools import partial

from adaptmt.errors import require_positive
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective
from adaptmt.methods.shared.training import Position, SequentialMethod
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective, Supervised
from adaptmt.workflow.artifacts import ArtifactStore


@dataclass(frozen=True)
class TkdSettings:
    alpha: float = 0.5

    def __post_init__(self) -> None:
        require_positive(self, "alpha")


class Tkd(SequentialMethod):
    name = "tkd"
    sections = (("tkd", TkdSettings),)
    uses_dev = False

    def own_stage(self, at: Position) -> Stage | None:
        alpha = self.job.section(TkdSettings).alpha
        return self.next_stage(TkdStage, at, alpha=alpha) if at.old else None


@dataclass(frozen=True, eq=False, kw_only=True)
class TkdStage(Stage):
    method = Tkd.name

    alpha: float

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return partial(objective, alpha=self.alpha)


def objective(student: Student, alpha: float) -> Objective:
    return Objective([Supervised(student.batches, student.frozen(student.model.network), alpha)])
