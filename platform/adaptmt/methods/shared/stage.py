"""The step that trains a stage."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from adaptmt.data.text import Corpus
from adaptmt.methods.shared.cleaning import Cleaning, cleaned
from adaptmt.methods.shared.footprint import Footprint
from adaptmt.methods.shared.stage_training import LOSSES, MakeObjective, StageTraining
from adaptmt.methods.shared.system import Weights, float_precision
from adaptmt.models.source import ModelSource
from adaptmt.storage.files import read_json_lines
from adaptmt.training.checkpoints import History
from adaptmt.training.dataset import CompressedCorpus
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from adaptmt.workflow.artifacts import SCRATCH, ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

MODEL = "model"
LOSS_ROW_BYTES = 100


class ModelStep(Step):
    """A step whose artifact holds a model."""

    @property
    def lora(self) -> tuple[Weights, int] | None:
        """The model that it starts from and the rank, if it holds only a LoRA adapter."""
        return None

    def source(self, store: ArtifactStore) -> ModelSource:
        base = self.lora[0].source(store).whole if self.lora else None
        return ModelSource(str(store.location(self) / MODEL), base=base)

    def estimated_bytes(self, footprint: Footprint) -> float:
        return 4 * footprint.trained_weights(self.lora[1]) if self.lora else footprint.model_bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(ModelStep):
    """Plain fine-tuning. A method's own stage is a subclass, with its name and its objective."""

    kind = "stage"
    version = 2
    trains = True
    method: ClassVar[str] = "finetune"
    averages: ClassVar[bool] = False  # even with a fixed length
    takes_lora: ClassVar[bool] = True

    parent: Weights
    corpora: tuple[Corpus, ...]
    temperature: float  # with which several corpora are mixed
    train: TrainSettings
    seed: int
    cleanings: tuple[Cleaning, ...] | None = None
    # A stage that stops early chooses its weights on `dev`. Any other is only checked, on `probe`.
    dev: tuple[Corpus, ...] | None = None
    probe: tuple[Corpus, ...] = field(default=(), compare=False)

    @property
    def checkpoint_copies(self) -> int:
        """Beside the weights lie Adam's two moments, and maybe the mean and the best so far."""
        return 5 if self.train.stops_early else 3 + self.averages

    @property
    def prefix(self) -> str:
        return f"{self.kind}-{self.method}"

    @property
    def origin(self) -> str:
        return self.parent.origin

    @property
    def lora(self) -> tuple[Weights, int] | None:
        return (self.parent, rank) if (rank := self.train.lora_rank) else None

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return Student.fine_tuning

    def cleaned(self, corpora: Sequence[Corpus], store: ArtifactStore) -> tuple[Corpus, ...]:
        return cleaned(corpora, self.cleanings or (), store)

    def cleaned_samples(
        self, samples: Iterable[Sequence[Corpus]], store: ArtifactStore
    ) -> tuple[tuple[Corpus, ...], ...]:
        """Return each old domain's sound pairs, and leave out a domain that has none."""
        return tuple(filter(None, (self.cleaned(each, store) for each in samples)))

    def losses(self, store: ArtifactStore) -> History:
        return read_json_lines(store.file(self, LOSSES))

    def tasks(self, store: ArtifactStore, pause_at: float | None = None) -> list[Task]:
        dev = self.dev or self.probe
        work = StageTraining(
            self.parent.source(store),
            self.origin,
            tuple(map(CompressedCorpus.of, self.cleaned(self.corpora, store))),
            self.cleaned(dev, store) or dev,
            self.temperature,
            replace(self.train, precision=float_precision(self.train.precision, store)),
            self.seed,
            self.objective(store),
            store.location(self) / SCRATCH / "checkpoint.pt",
            pause_at,
            self.label,
        )
        return [Task(work, MODEL, (LOSSES,), self.train.batches_per_step)]

    def estimated_bytes(self, footprint: Footprint) -> float:
        return super().estimated_bytes(footprint) + LOSS_ROW_BYTES * (self.train.steps or 0)


@dataclass(frozen=True, eq=False)
class Pause(ModelStep):
    """A stage's model part of the way through. The stage itself goes on from there."""

    kind = "pause"
    trains = True

    stage: Stage
    share: float  # of its steps, or of the usual number if it stops early

    @cached_property
    def inputs(self) -> list[Step]:
        return self.stage.inputs

    @property
    def origin(self) -> str:
        return self.stage.origin

    @property
    def lora(self) -> tuple[Weights, int] | None:
        return self.stage.lora

    @property
    def lease(self) -> str:
        return self.stage.lease  # they share a checkpoint

    def tasks(self, store: ArtifactStore) -> list[Task]:
        return self.stage.tasks(store, self.share)
