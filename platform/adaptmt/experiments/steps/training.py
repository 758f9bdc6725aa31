"""Training a stage."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from adaptmt.data.text import Bitext, Corpus
from adaptmt.decoding.precision import default_device
from adaptmt.experiments.engine import forget_loaded
from adaptmt.experiments.step import SCRATCH, Lane, Part, Step
from adaptmt.experiments.system import Weights
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.storage.access import storage_of
from adaptmt.storage.files import read_json, read_json_lines, write_json, write_json_lines
from adaptmt.training import loop, methods
from adaptmt.training.batches import Batches, mixed
from adaptmt.training.settings import TrainSettings
from adaptmt.training.terms import Method

LOSSES, SUMMARY = "losses.jsonl", f"{SCRATCH}/summary.json"

Setup = Callable[[methods.Student], Method]


@dataclass(frozen=True, eq=False)
class ModelStep(Step):
    """A step whose result is a model."""

    def source(self, root: Path) -> ModelSource:
        return ModelSource(str(self.folder(root) / "model"))


@dataclass(frozen=True, eq=False)
class RandomWeights(ModelStep):
    kind = "weights"

    like: Weights  # lends its architecture and its tokenizer
    seed: int
    direction: tuple[str, str] = field(compare=False)  # any that the model has

    def parts(self, root: Path) -> list[Part]:
        work = partial(_write_random, self.like.source(root), self.direction, self.seed)
        return [Part(self.folder(root) / "model", work)]


def _write_random(like: ModelSource, direction: tuple[str, str], seed: int, path: Path) -> None:
    model = Model(like, *direction)
    model.forget(seed)
    model.save(path)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(ModelStep):
    """Plain fine-tuning, which methods share until they have an old domain to keep."""

    kind = "stage"
    lane = Lane.TRAIN

    parent: Weights
    src: str
    tgt: str
    pairs: Bitext
    train: TrainSettings
    seed: int
    mixed_with: tuple[Corpus, ...] | None = None  # further domains, or directions
    temperature: float | None = None  # of that mixture

    @cached_property
    def recipe(self) -> dict[str, Any]:
        return {"lessons": []} | super().recipe  # format 1 has this field in every stage's name

    def setup(self, root: Path) -> Setup:
        return methods.finetune

    def losses(self, root: Path) -> list[dict[str, float]]:
        return read_json_lines(self.folder(root) / LOSSES)

    def checkpoint(self, root: Path) -> Path:
        return self.folder(root) / SCRATCH / "checkpoint.pt"

    def parts(self, root: Path) -> list[Part]:
        return [self.part(root, self.folder(root))]

    def part(self, root: Path, folder: Path, pause_at: int | None = None) -> Part:
        work = _Training(
            self.parent.source(root),
            (Corpus(self.src, self.tgt, self.pairs), *(self.mixed_with or ())),
            self.temperature or 1.0,
            self.train,
            self.seed,
            self.setup(root),
            folder,
            self.checkpoint(root),
            pause_at,
        )
        steps = pause_at or self.train.steps
        workers, beside = self.train.batches_per_step, (folder / LOSSES, folder / SUMMARY)
        return Part(folder / "model", work, steps, workers, work.progress, beside)

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        return read_json(self.folder(root) / SUMMARY)


@dataclass(frozen=True, eq=False)
class Pause(ModelStep):
    """A stage's model part of the way through. The stage itself goes on from there."""

    kind = "pause"
    lane = Lane.TRAIN

    stage: Stage
    steps: int

    @cached_property
    def inputs(self) -> list[Step]:
        return self.stage.inputs

    @property
    def claim(self) -> str:
        return self.stage.claim  # they share a checkpoint

    def parts(self, root: Path) -> list[Part]:
        return [self.stage.part(root, self.folder(root), self.steps)]


@dataclass(frozen=True)
class _Training:
    """A stage without the graph behind it, which workers have no use for."""

    parent: ModelSource
    corpora: tuple[Corpus, ...]
    temperature: float
    settings: TrainSettings
    seed: int
    setup: Setup
    folder: Path
    checkpoint: Path
    pause_at: int | None

    @property
    def progress(self) -> Path:
        return self.folder / SCRATCH / "progress.json"

    def __call__(self, target: Path) -> None:
        """Every worker of the team runs this, and the first one writes the result."""
        forget_loaded()
        model = Model(self.parent, self.corpora[0].src, self.corpora[0].tgt)
        network = model.network.to(default_device())
        encoded = [model.tokenizer.turned(x.src, x.tgt).examples(x.pairs) for x in self.corpora]
        batches = Batches(mixed(encoded, self.temperature, self.seed), self.settings, self.seed)
        method = self.setup(methods.Student(model, batches))
        times, storage = [told_at := time.monotonic()], storage_of(self.folder)

        def on_step(finished: int) -> None:
            nonlocal told_at
            times.append(time.monotonic())
            if times[-1] - told_at > storage.poll_seconds:
                write_json(self.progress, finished)
                storage.send(self.progress)
                told_at = time.monotonic()

        history = loop.train(
            network, method, self.settings, self.seed, self.checkpoint, on_step, self.pause_at
        )
        rank, workers = loop.rank_and_workers()
        if rank == 0:
            write_json_lines(self.folder / LOSSES, history)
            pairs, timed = sum(map(len, encoded)), len(times) - 1
            summary = {
                "pairs": pairs,
                "too_long": sum(len(each.pairs) for each in self.corpora) - pairs,
                "workers": workers,
                # A resumed stage is counted at the pace of the steps that it had left.
                "seconds": (times[-1] - times[0]) / timed * len(history) if timed else None,
            }
            write_json(self.folder / SUMMARY, summary)
            model.save(target)
