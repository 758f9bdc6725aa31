"""What the workers of a stage do."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch

from adaptmt.data.text import Corpus
from adaptmt.decoding.precision import default_device
from adaptmt.errors import AdaptmtError, require
from adaptmt.methods.shared.engine import forget_loaded
from adaptmt.methods.shared.train_defaults import USUAL_EPOCHS
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.files import write_json_lines
from adaptmt.storage.location import Location
from adaptmt.training import loop, memory
from adaptmt.training.batches import Batches
from adaptmt.training.checkpoints import History
from adaptmt.training.dataset import CompressedCorpus, Dataset
from adaptmt.training.dev import DevSet
from adaptmt.training.fsdp import rank_and_workers, sharded
from adaptmt.training.settings import TrainSettings
from adaptmt.training.stopping import DEV, SCORE, EarlyStopping, Validation
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective
from adaptmt.translation.masks import masking
from adaptmt.workflow.task import report_progress

LOSSES = "losses.jsonl"

MakeObjective = Callable[[Student], Objective]  # picklable, since it runs on the workers


def examples_of(corpora: Sequence[Corpus], tokenizer: Tokenizer) -> list[Example]:
    """Return a few pairs as a stage would train on them."""
    turned = [(tokenizer.turned(src, tgt), pairs) for src, tgt, pairs in corpora]
    return [x for each, pairs in turned for x in each.examples(map(masking(each), pairs))]


@dataclass(frozen=True)
class StageTraining:
    """A stage without the graph behind it, which workers have no use for."""

    parent: ModelSource
    origin: str
    corpora: tuple[CompressedCorpus, ...]
    dev: tuple[Corpus, ...]
    temperature: float
    settings: TrainSettings
    seed: int
    objective: MakeObjective
    checkpoint: Location
    pause_at: float | None  # a share of the stage
    label: str

    def __call__(self, target: Path) -> dict[str, Any]:
        """Every worker of the process group runs this, and the first one writes the result."""
        report_progress.get()(0, "loading the model, and tokenising any new text")
        forget_loaded()
        first, rank = self.corpora[0], self.settings.lora_rank
        model = Model(self.parent, first.src, first.tgt, rank, self.seed)
        dataset = Dataset(
            self.corpora, model.tokenizer, self.origin, self.temperature, self.seed, masking
        )
        try:
            savings = memory.place(model.network, self.settings, default_device())
            require(
                not (savings.fsdp and self.settings.metric),
                "a model that FSDP shards cannot translate during a stage. Leave out train.metric.",
            )
            student = Student(model, Batches(dataset, self.settings, self.seed))
            objective = self.objective(student)
            with sharded(model.network) if savings.fsdp else nullcontext():
                history, summary = self._train(student, objective)
        except torch.OutOfMemoryError:
            raise AdaptmtError(
                "a GPU ran out of memory in training. Halve train.batch_tokens, which was "
                f"{self.settings.batch_tokens:,}, and double train.batches_per_step."
            ) from None
        except AdaptmtError as error:
            raise type(error)(f"{self.label}: {error}") from None
        if rank_and_workers()[0] == 0:
            write_json_lines(target.with_name(LOSSES), history)
            model.save(target)
        return {"pairs": dataset.pairs, "too_long": dataset.too_long} | savings._asdict() | summary

    def _train(self, student: Student, objective: Objective) -> tuple[History, dict[str, Any]]:
        """Return the losses, and what the stage's summary says about its course."""
        network, settings = student.model.network, self.settings
        an_epoch = student.batches.steps_an_epoch
        if settings.epochs:
            settings = replace(settings, steps=math.ceil(round(settings.epochs * an_epoch, 6)))
        usual = settings.steps or USUAL_EPOCHS * an_epoch
        pause_at = max(round(self.pause_at * usual), 1) if self.pause_at else None
        dev = [DevSet(examples_of([each], student.model.tokenizer)) for each in self.dev]
        validation = Validation(dev, objective.old_dev, settings)
        if settings.metric and settings.stops_early:
            # Training on a bare GPU image must not need sacreBLEU.
            from adaptmt.methods.shared.dev_score import dev_score

            validation.score = partial(dev_score, student.model, self.dev, settings)
        stopping = EarlyStopping(validation, an_epoch) if settings.stops_early else None
        if is_checked := bool(stopping or (dev and not pause_at)):
            validation.begin(network)

        progress = _Progress(pause_at or settings.steps)
        history = loop.train(
            network, objective, settings, self.seed, self.checkpoint, progress, pause_at, stopping
        )
        steps, workers = len(history), rank_and_workers()[1]
        summary = {"steps": steps, "epochs": steps / an_epoch, "workers": workers}
        # A resumed stage is counted at the pace of the steps that it had left.
        summary["worker_seconds"] = workers * progress.pace * steps
        if is_checked:
            kept = stopping.best_step(history) if stopping else steps
            rows = [validation.start, *history]
            last = rows[kept] if stopping else validation.require_no_worse(network)
            summary |= {"kept_step": kept, "dev_before": rows[0][DEV], "dev_after": last[DEV]}
            if SCORE in last:
                summary |= {"score_before": rows[0][SCORE], "score_after": last[SCORE]}
        return history, summary


class _Progress:
    """Reports each step, and keeps the seconds that one takes."""

    def __init__(self, last: int | None) -> None:
        self._last, self._started, self._timed, self._dev = last, time.monotonic(), 0, ""
        self.pace = 0.0

    def __call__(self, history: History) -> None:
        done, row, self._timed = len(history), history[-1], self._timed + 1
        self.pace = (time.monotonic() - self._started) / self._timed
        if self._last:
            left = timedelta(seconds=round(self.pace * (self._last - done)))
            line = f"step {done:,} of {self._last:,}, loss {row['total']:.2f}, {left} left"
        else:
            self._dev = f", dev loss {row[DEV]:.3f}" if DEV in row else self._dev
            line = f"step {done:,}, loss {row['total']:.2f}{self._dev}"
        report_progress.get()(done, line)
