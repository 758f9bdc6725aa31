"""The step that trains a stage."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch

from adaptmt.data.text import Corpus
from adaptmt.decoding.precision import default_device
from adaptmt.errors import AdaptmtError
from adaptmt.methods.shared.engine import forget_loaded
from adaptmt.methods.shared.footprint import Footprint
from adaptmt.methods.shared.system import Weights, float_precision
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.files import read_json_lines, write_json_lines
from adaptmt.storage.location import Location
from adaptmt.training import loop
from adaptmt.training.batches import Batches
from adaptmt.training.checkpoints import History
from adaptmt.training.dataset import CompressedCorpus, Dataset
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective
from adaptmt.translation.masks import masking
from adaptmt.workflow.artifacts import SCRATCH, ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task, report_progress

MODEL, LOSSES = "model", "losses.jsonl"
LOSS_ROW_BYTES = 100

MakeObjective = Callable[[Student], Objective]  # picklable, since it runs on the workers


def examples_of(corpora: Sequence[Corpus], tokenizer: Tokenizer) -> list[Example]:
    """Return a few pairs as a stage would train on them."""
    turned = [(tokenizer.turned(src, tgt), pairs) for src, tgt, pairs in corpora]
    return [x for each, pairs in turned for x in each.examples(map(masking(each), pairs))]


class ModelStep(Step):
    """A step whose artifact holds a model."""

    def source(self, store: ArtifactStore) -> ModelSource:
        return ModelSource(str(store.location(self) / MODEL))

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.model_bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(ModelStep):
    """Plain fine-tuning. A method's own stage is a subclass, with its name and its objective."""

    kind = "stage"
    version = 2
    trains = True
    method: ClassVar[str] = "finetune"
    checkpoint_copies: ClassVar[int] = 3  # of the weights, with Adam's two moments

    parent: Weights
    corpora: tuple[Corpus, ...]
    temperature: float  # with which several corpora are mixed
    train: TrainSettings
    seed: int

    @property
    def prefix(self) -> str:
        return f"{self.kind}-{self.method}"

    @property
    def origin(self) -> str:
        return self.parent.origin

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return Student.fine_tuning

    def losses(self, store: ArtifactStore) -> History:
        return read_json_lines(store.file(self, LOSSES))

    def tasks(self, store: ArtifactStore, pause_at: int | None = None) -> list[Task]:
        work = _Training(
            self.parent.source(store),
            self.origin,
            tuple(map(CompressedCorpus.of, self.corpora)),
            self.temperature,
            replace(self.train, precision=float_precision(self.train.precision, store)),
            self.seed,
            self.objective(store),
            store.location(self) / SCRATCH / "checkpoint.pt",
            pause_at,
        )
        return [Task(work, MODEL, (LOSSES,), self.train.batches_per_step)]

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.model_bytes + LOSS_ROW_BYTES * self.train.steps


@dataclass(frozen=True, eq=False)
class Pause(ModelStep):
    """A stage's model part of the way through. The stage itself goes on from there."""

    kind = "pause"
    trains = True

    stage: Stage
    steps: int

    @cached_property
    def inputs(self) -> list[Step]:
        return self.stage.inputs

    @property
    def origin(self) -> str:
        return self.stage.origin

    @property
    def lease(self) -> str:
        return self.stage.lease  # they share a checkpoint

    def tasks(self, store: ArtifactStore) -> list[Task]:
        return self.stage.tasks(store, self.steps)


@dataclass(frozen=True)
class _Training:
    """A stage without the graph behind it, which workers have no use for."""

    parent: ModelSource
    origin: str
    corpora: tuple[CompressedCorpus, ...]
    temperature: float
    settings: TrainSettings
    seed: int
    objective: MakeObjective
    checkpoint: Location
    pause_at: int | None

    def __call__(self, target: Path) -> dict[str, Any]:
        """Every worker of the process group runs this, and the first one writes the result."""
        report_progress.get()(0, "loading the model, and tokenising any new text")
        forget_loaded()
        model = Model(self.parent, self.corpora[0].src, self.corpora[0].tgt)
        dataset = Dataset(
            self.corpora, model.tokenizer, self.origin, self.temperature, self.seed, masking
        )
        try:
            history, pace = self._train(Student(model, Batches(dataset, self.settings, self.seed)))
        except torch.OutOfMemoryError:
            raise AdaptmtError(
                "a GPU ran out of memory in training. Halve train.batch_tokens, and double "
                "train.batches_per_step."
            ) from None
        rank, workers = loop.rank_and_workers()
        if rank == 0:
            write_json_lines(target.with_name(LOSSES), history)
            model.save(target)
        # A resumed stage is counted at the pace of the steps that it had left.
        seconds = {"workers": workers, "worker_seconds": workers * pace * len(history)}
        return {"pairs": dataset.pairs, "too_long": dataset.too_long} | seconds

    def _train(self, student: Student) -> tuple[History, float]:
        """Return the losses, and the seconds that a step took."""
        network = student.model.network.to(default_device())
        objective, last = self.objective(student), self.pause_at or self.settings.steps
        started, timed, pace = time.monotonic(), 0, 0.0

        def on_step(history: History) -> None:
            nonlocal timed, pace
            done, pace = len(history), (time.monotonic() - started) / (timed := timed + 1)
            loss, left = history[-1]["total"], timedelta(seconds=round(pace * (last - done)))
            report_progress.get()(done, f"step {done:,} of {last:,}, loss {loss:.2f}, {left} left")

        history = loop.train(
            network, objective, self.settings, self.seed, self.checkpoint, on_step, self.pause_at
        )
        return history, pace
