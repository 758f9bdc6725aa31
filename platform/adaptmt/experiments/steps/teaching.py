"""What a stage is told about the old domains: lessons, memories, and the weights that matter."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from adaptmt.data.text import Corpus, Pair
from adaptmt.decoding.precision import Precision, compute_dtype, default_device
from adaptmt.experiments.engine import Engine, forget_loaded
from adaptmt.experiments.step import Part, Step
from adaptmt.experiments.steps.translation import Translation
from adaptmt.experiments.system import System, Weights
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.storage.files import copy_file
from adaptmt.training.anchoring import fisher
from adaptmt.training.example_files import Stored
from adaptmt.training.memory import Memory
from adaptmt.training.teaching import Feature, Lesson

MEMORY = "memory.safetensors"


@dataclass(frozen=True, eq=False)
class Teaching(Step):
    kind = "teaching"

    translation: Translation  # of an old domain's unlabelled text, by the teacher
    new_domain: System | None
    feature: Feature

    def stored(self, root: Path) -> Stored:
        teacher = self.translation.system
        return Stored(self.folder(root) / "lesson.safetensors", teacher.src, teacher.tgt)

    def parts(self, root: Path) -> list[Part]:
        pairs, teacher = self.translation.pairs(root), self.translation.system.engine(root)
        new_domain = self.new_domain.engine(root) if self.new_domain else None
        work = partial(_write_lesson, pairs, teacher, new_domain, self.feature)
        return [Part(self.stored(root).path, work, len(pairs))]


def _write_lesson(
    pairs: list[Pair], teacher: Engine, new_domain: Engine | None, feature: Feature, path: Path
) -> None:
    rival = new_domain.float_translator if new_domain else None
    Lesson.prepare(pairs, teacher.float_translator, rival, feature).save(path)


@dataclass(frozen=True, eq=False)
class Memorising(Step):
    kind = "memory"

    translation: Translation  # of a domain's unlabelled text, by the stage that learnt it

    def stored(self, root: Path) -> Stored:
        teacher = self.translation.system
        return Stored(self.folder(root) / MEMORY, teacher.src, teacher.tgt)

    def parts(self, root: Path) -> list[Part]:
        pairs, teacher = self.translation.pairs(root), self.translation.system.engine(root)
        return [Part(self.stored(root).path, partial(_write_memory, pairs, teacher), len(pairs))]


def _write_memory(pairs: list[Pair], teacher: Engine, path: Path) -> None:
    Memory.prepare(pairs, teacher.float_translator).save(path)


@dataclass(frozen=True, eq=False)
class Inheriting(Step):
    """A copy of an earlier run's memory, so that the next run needs only this one."""

    kind = "memory"

    original: str  # the name of its step
    src: str
    tgt: str
    file: Path = field(compare=False)

    def stored(self, root: Path) -> Stored:
        return Stored(self.folder(root) / MEMORY, self.src, self.tgt)

    def finish(self, root: Path, parts: list[Part]) -> dict[str, object]:
        copy_file(self.file, self.stored(root).path)
        return {}


AnyMemory = Memorising | Inheriting


@dataclass(frozen=True, eq=False)
class Importance(Step):
    """EWC's Fisher information, summed over the old domains."""

    kind = "importance"

    weights: Weights
    domains: tuple[tuple[Corpus, ...], ...]  # each in its directions
    precision: Precision

    def path(self, root: Path) -> Path:
        return self.folder(root) / "importance.safetensors"

    def parts(self, root: Path) -> list[Part]:
        work = partial(_write_importance, self.weights.source(root), self.domains, self.precision)
        return [Part(self.path(root), work)]


def _write_importance(
    source: ModelSource, domains: tuple[tuple[Corpus, ...], ...], precision: Precision, path: Path
) -> None:
    forget_loaded()
    model, device = Model(source, domains[0][0].src, domains[0][0].tgt), default_device()
    network, total = model.network.to(device), dict[str, Tensor]()
    for corpora in domains:
        examples = [
            example
            for src, tgt, pairs in corpora
            for example in model.tokenizer.turned(src, tgt).examples(pairs)
        ]
        for name, each in fisher(network, examples, compute_dtype(precision, device)).items():
            total[name] = each + total.get(name, 0)
    save_file({name: each.bfloat16() for name, each in total.items()}, path)
