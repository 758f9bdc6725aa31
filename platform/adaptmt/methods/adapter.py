"""`adapter` trains small layers for each domain inside a frozen model."""

from dataclasses import dataclass, replace
from functools import partial

from adaptmt.errors import require, require_positive
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective
from adaptmt.methods.shared.training import OneDomainMethod
from adaptmt.models.families import family_of
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective
from adaptmt.workflow.artifacts import ArtifactStore


@dataclass(frozen=True)
class AdapterSettings:
    size: int = 64
    learning_rate: float | None = None  # it follows the family
    # Behind a frozen output layer, adapters can flatten a distribution only by spoiling it.
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require_positive(self, "size", "learning_rate")
        require(0 <= self.label_smoothing < 1, "label_smoothing must be from 0 to below 1")


class AdapterMethod(OneDomainMethod):
    name = "adapter"
    sections = (("adapter", AdapterSettings),)
    uses_dev = False

    def model_for(self, domain: str) -> Stage:
        own, parent = self.job.section(AdapterSettings), self.pretrained.weights
        rate = own.learning_rate or family_of(self.defaults.footprint.config).adapter_rate
        train = replace(self.job.train, learning_rate=rate, label_smoothing=own.label_smoothing)
        return self.stage(AdapterStage, parent, (domain,), train=train, size=own.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class AdapterStage(Stage):
    method = AdapterMethod.name
    takes_lora = False

    size: int

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return partial(objective, size=self.size)


def objective(student: Student, size: int) -> Objective:
    student.train_only_adapters(size)
    return student.fine_tuning()
