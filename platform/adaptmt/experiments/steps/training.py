"""The steps of continual learning: preparing an old domain's lesson, and training a stage."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from adaptmt.continual import loop
from adaptmt.continual.settings import ScdSettings, TrainSettings
from adaptmt.continual.teaching import Feature, Lesson
from adaptmt.continual.terms import Replay, Supervised, Term
from adaptmt.corpus.text import Bitext, Pair
from adaptmt.decoding.precision import compute_dtype, default_device
from adaptmt.errors import require
from adaptmt.experiments.engine import Engine, forget_loaded
from adaptmt.experiments.step import SCRATCH, Lane, Part, Step
from adaptmt.experiments.steps.translation import Translation
from adaptmt.experiments.system import System, Weights
from adaptmt.files import read_json, read_json_lines, write_json, write_json_lines
from adaptmt.models.model import Model
from adaptmt.models.network import frozen_copy
from adaptmt.models.source import ModelSource

LOSSES = "losses.jsonl"


@dataclass(frozen=True, eq=False)
class Teaching(Step):
    kind = "teaching"

    translation: Translation  # of an old domain's unlabelled text, by the teacher
    new_domain: System | None
    feature: Feature

    def path(self, root: Path) -> Path:
        return self.folder(root) / "lesson.safetensors"

    def parts(self, root: Path) -> list[Part]:
        pairs = list(zip(self.translation.text.lines, self.translation.lines(root), strict=True))
        teacher = self.translation.system.engine(root)
        new_domain = self.new_domain.engine(root) if self.new_domain else None
        work = partial(_write_lesson, pairs, teacher, new_domain, self.feature)
        return [Part(self.path(root), work, len(pairs))]


def _write_lesson(
    pairs: list[Pair], teacher: Engine, new_domain: Engine | None, feature: Feature, path: Path
) -> None:
    rival = new_domain.translator if new_domain else None
    Lesson.prepare(pairs, teacher.translator, rival, feature).save(path)


@dataclass(frozen=True, eq=False)
class Stage(Step):
    """Without lessons it is plain fine-tuning, so methods share their first stages."""

    kind = "stage"
    lane = Lane.TRAIN

    parent: Weights
    src: str
    tgt: str
    pairs: Bitext
    train: TrainSettings
    seed: int
    lessons: tuple[Teaching, ...] = ()
    scd: ScdSettings | None = None

    def source(self, root: Path) -> ModelSource:
        return ModelSource(str(self.folder(root) / "model"))

    def losses(self, root: Path) -> list[dict[str, float]]:
        return read_json_lines(self.folder(root) / LOSSES)

    def parts(self, root: Path) -> list[Part]:
        folder = self.folder(root)
        lessons = [lesson.path(root) for lesson in self.lessons]
        work = _Training(
            self.parent.source(root),
            self.src,
            self.tgt,
            self.pairs,
            self.train,
            self.seed,
            lessons,
            self.scd,
            folder,
        )
        return [Part(folder / "model", work, self.train.steps, work.progress)]

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        return read_json(self.folder(root) / SCRATCH / "summary.json")


@dataclass(frozen=True)
class _Training:
    """A stage without the graph behind it, which workers have no use for."""

    parent: ModelSource
    src: str
    tgt: str
    pairs: Bitext
    settings: TrainSettings
    seed: int
    lessons: list[Path]
    scd: ScdSettings | None
    folder: Path

    @property
    def progress(self) -> Path:
        return self.folder / SCRATCH / "progress.json"

    def __call__(self, target: Path) -> None:
        """Every worker runs this, and the first one writes the result."""
        forget_loaded()
        model, device = Model(self.parent, self.src, self.tgt), default_device()
        network, start = model.network.to(device), model.vocabulary.start
        examples = list(model.vocabulary.encode_pairs(list(self.pairs)).values())
        require(bool(examples), "every training pair is too long for the model.")
        terms: list[Term] = [Supervised(examples, start, self.settings, self.seed)]
        if self.scd is not None:
            # Until the first step the student is the teacher.
            head = frozen_copy(network.head, device, compute_dtype(self.settings.precision, device))
            lessons = [Lesson.load(path) for path in self.lessons]
            terms.append(Replay(lessons, head, start, self.settings, self.scd, self.seed))
        checkpoint = self.folder / SCRATCH / "checkpoint.pt"
        on_step = partial(write_json, self.progress)
        history = loop.train(network, terms, self.settings, self.seed, checkpoint, on_step)
        rank, workers = loop.rank_and_workers()
        if rank == 0:
            write_json_lines(self.folder / LOSSES, history)
            summary = {"pairs": len(examples), "too_long": len(self.pairs) - len(examples)}
            write_json(self.folder / SCRATCH / "summary.json", summary | {"workers": workers})
            model.save(target)
