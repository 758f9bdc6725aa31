"""Each method, set up around a student that has not yet taken a step.

Until then the student is its own teacher, and its weights are the ones to stay near. A checkpoint
is loaded only afterwards, so this holds for a resumed stage too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file
from torch import nn

from adaptmt.decoding.precision import compute_dtype
from adaptmt.errors import require
from adaptmt.models.model import Model
from adaptmt.models.network import frozen_copy
from adaptmt.models.source import ModelSource
from adaptmt.training.anchoring import Drift, Region, freeze_embeddings_and_norms
from adaptmt.training.batches import Batches, OldBatches
from adaptmt.training.example_files import Stored
from adaptmt.training.memory import Memory
from adaptmt.training.settings import ScdSettings
from adaptmt.training.teaching import Lesson
from adaptmt.training.terms import Imitation, Method, Rehearsal, Replay, Supervised, Term

OldFiles = Sequence[Sequence[Stored]]  # for each old domain, a file for each direction


@dataclass(frozen=True)
class Student:
    model: Model
    batches: Batches

    def frozen[ModuleT: nn.Module](self, module: ModuleT) -> ModuleT:
        device = self.model.network.device
        return frozen_copy(module, device, compute_dtype(self.batches.settings.precision, device))

    def train_only_adapters(self, size: int, encoder_only: bool = False) -> None:
        model = self.model
        require(not model.has_adapters, f"model {model.source.name} has adapters already.")
        model.network.requires_grad_(False)
        model.add_adapters(size, self.batches.seed, encoder_only)

    def old_batches(self, domains: Sequence[Lesson | Memory], ratio: float) -> OldBatches:
        examples = [each.examples for each in domains]
        return OldBatches(examples, ratio, self.batches.settings, self.batches.seed)


def finetune(student: Student) -> Method:
    return Method([Supervised(student.batches)])


def adapter(student: Student, size: int) -> Method:
    student.train_only_adapters(size)
    return finetune(student)


def uda(student: Student, size: int, targets: Sequence[str]) -> Method:
    tokenizer, teacher = student.model.tokenizer, student.frozen(student.model.network)
    student.train_only_adapters(size, encoder_only=True)
    encoded = tokenizer.encode_targets(targets), tokenizer.encode_sources(targets)
    copies = {tuple(y): x[: tokenizer.max_source_tokens] for y, x in zip(*encoded, strict=True)}
    return Method([Imitation(student.batches, teacher, copies)])


def l2(student: Student, weight: float) -> Method:
    return Method([Supervised(student.batches), Drift(student.model.network, weight)])


def ewc(student: Student, weight: float, importance: Path) -> Method:
    network = student.model.network
    drift = Drift(network, weight, load_file(importance, str(network.device)))
    return Method([Supervised(student.batches), drift])


def tkd(student: Student, alpha: float) -> Method:
    return Method([Supervised(student.batches, student.frozen(student.model.network), alpha)])


def lfr_search(student: Student, weight: float) -> Method:
    """Move the weights as far as they go while the outputs on old data stay the same."""
    network = student.model.network
    teacher = student.frozen(network).train()
    teacher.set_dropout(student.batches.settings.dropout or 0.0)
    freeze_embeddings_and_norms(network)
    count = sum(each.numel() for each in network.parameters() if each.requires_grad)
    steady = Supervised(student.batches, teacher, learns_targets=False)
    return Method([steady, Drift(network, -weight / count)])


def lfr(student: Student, searched: ModelSource) -> Method:
    network, tokenizer = student.model.network, student.model.tokenizer
    freeze_embeddings_and_norms(network)  # the search gave them no room
    region = Region(network, Model(searched, tokenizer.src, tokenizer.tgt).network)
    return Method([Supervised(student.batches)], region.clamp)


def scd(student: Student, files: OldFiles, settings: ScdSettings) -> Method:
    lessons = [Lesson.load(each, student.model.tokenizer) for each in files]
    batches = student.old_batches(lessons, settings.replay_ratio)
    replay = Replay(lessons, batches, student.frozen(student.model.network.head), settings)
    return Method([Supervised(student.batches), replay])


def scd_plus(
    student: Student, files: OldFiles, alpha: float, replay_ratio: float, averaged: float
) -> Method:
    terms: list[Term] = [Supervised(student.batches)]
    if memories := [Memory.load(each, student.model.tokenizer) for each in files]:
        terms.append(Rehearsal(memories, student.old_batches(memories, replay_ratio), alpha))
    return Method(terms, averaged_steps=round(averaged * student.batches.settings.steps))
