"""`scratch` trains a model for each domain from random weights."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from adaptmt.methods.shared.stage import MODEL, ModelStep, Stage
from adaptmt.methods.shared.system import Weights
from adaptmt.methods.shared.training import OneDomainMethod
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.task import Task


class Scratch(OneDomainMethod):
    name = "scratch"
    uses_dev = False

    def model_for(self, domain: str) -> Stage:
        like, direction = self.pretrained.weights, (self.pretrained.src, self.pretrained.tgt)
        parent = RandomWeights(like, self.job.seed, direction, label="random weights")
        return self.stage(ScratchStage, parent, (domain,))


class ScratchStage(Stage):
    method = Scratch.name
    takes_lora = False


@dataclass(frozen=True, eq=False)
class RandomWeights(ModelStep):
    kind = "weights"

    like: Weights  # lends its architecture and its tokenizer
    seed: int
    direction: tuple[str, str] = field(compare=False)  # any that the model has

    @property
    def origin(self) -> str:
        return self.like.origin

    def tasks(self, store: ArtifactStore) -> list[Task]:
        return [Task(partial(_write, self.like.source(store), self.direction, self.seed), MODEL)]


def _write(like: ModelSource, direction: tuple[str, str], seed: int, target: Path) -> None:
    model = Model(like, *direction)
    model.forget(seed)
    model.save(target)
