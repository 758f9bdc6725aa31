"""`scd-plus` distils from a buffer for each old domain, and averages a stage's last weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from adaptmt.errors import require, require_positive
from adaptmt.methods.method import BufferStep
from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.engine import Engine
from adaptmt.methods.shared.footprint import ID_BYTES, Footprint
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective
from adaptmt.methods.shared.system import System
from adaptmt.methods.shared.training import Position, SequentialMethod
from adaptmt.methods.shared.translation import TeacherExamples
from adaptmt.models.batch import Example, sent_to
from adaptmt.models.network import Network
from adaptmt.storage.files import copy_file
from adaptmt.training import losses
from adaptmt.training.batches import OldBatches, shuffled
from adaptmt.training.buffer import KEPT_TOKENS, DistillationBuffer
from adaptmt.training.example_files import ExampleFile, load_examples
from adaptmt.training.student import Student
from adaptmt.training.terms import Loss, Objective, Supervised, weighted_sum
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.task import Task

if TYPE_CHECKING:
    from adaptmt.data.domain import Domain


BUFFER = "buffer.safetensors"

Buffers = dict[str, BufferStep]  # of one domain, by the name of each direction


@dataclass(frozen=True)
class ScdPlusSettings:
    alpha: float = 1.0
    replay_ratio: float = 1.0
    sentences: int = 2000
    averaged: float = 0.3  # the last share of a stage's steps, whose weights are averaged

    def __post_init__(self) -> None:
        require_positive(self, "alpha", "replay_ratio", "sentences")
        require(0 <= self.averaged <= 1, "averaged must be from 0 to 1")


class ScdPlus(SequentialMethod):
    name = "scd-plus"
    sections = (("scd_plus", ScdPlusSettings),)
    uses_dev = False

    def own_stage(self, at: Position) -> Stage | None:
        own, again = self.job.section(ScdPlusSettings), self._names_of(at.new)
        groups = [each for each in self._after(at.learnt) if each.keys() != again]
        if not groups and self.job.train.stops_early:  # every such stage averages its weights
            return None
        return self.next_stage(
            ScdPlusStage,
            at,
            buffers=tuple(tuple(group.values()) for group in groups),
            alpha=own.alpha,
            replay_ratio=own.replay_ratio,
            averaged=own.averaged,
        )

    def buffers(self, learnt: Order) -> Buffers:
        return {name: each for group in self._after(learnt) for name, each in group.items()}

    def _after(self, learnt: Order) -> list[Buffers]:
        """Return each domain's buffers, as the stage that learnt it left them."""
        if learnt not in self._buffers:
            before, again = self._after(learnt[:-1]), self._names_of(learnt[-1])
            earlier = next((each for each in before if each.keys() == again), None)
            newest = self._made_by(self.after(learnt), self.domains.by_name[learnt[-1]], earlier)
            self._buffers[learnt] = [*(each for each in before if each is not earlier), newest]
        return self._buffers[learnt]

    def _names_of(self, domain: str) -> set[str]:
        return {each.name for each in self.domains.by_name[domain]}

    @cached_property
    def _buffers(self) -> dict[Order, list[Buffers]]:
        """It starts with general text and the known domains. An earlier job's buffers are best."""
        left, known = {name: _inherit(name, file) for name, file in self.inherited.items()}, []
        for directions in map(self.domains.by_name.__getitem__, dict.fromkeys(self.domains.known)):
            if all(each.name in left for each in directions):
                known.append({each.name: left.pop(each.name) for each in directions})
            else:
                known.append(self._made_by(self.start, directions))
        general = self.domains.general
        first = left or (self._made_by(self.pretrained, [general]) if general else None)
        return {(): [first, *known] if first else known}

    def _made_by(
        self, teacher: System, directions: list[Domain], earlier: Buffers | None = None
    ) -> Buffers:
        # The translation is only a path for soft targets, so greedy search will do.
        greedy = replace(teacher, decode=replace(teacher.decode, beam=1))
        size = max(self.job.section(ScdPlusSettings).sentences // len(directions), 1)
        found = Buffers()
        for domain in directions:
            label, text = f"buffer of {domain.name}", domain.sample_of_pool(size, self.job.seed)
            taught = TeacherExamples(greedy.turned(domain), text, label=label)
            kept = (earlier[domain.name], size) if earlier else None
            found[domain.name] = Buffer(taught, kept, label=label)
        return found


@dataclass(frozen=True, eq=False)
class Buffer(BufferStep):
    kind = "buffer"

    taught: TeacherExamples  # of a domain's unlabelled text, by the stage that learnt it
    # If the domain is learnt again: its buffer so far, and the most sentences that the two give.
    earlier: tuple[BufferStep, int] | None = None

    def file(self, store: ArtifactStore) -> ExampleFile:
        teacher = self.taught.system
        return ExampleFile(store.location(self) / BUFFER, teacher.src, teacher.tgt)

    def tasks(self, store: ArtifactStore) -> list[Task]:
        examples, teacher = self.taught.examples(store), self.taught.system.engine(store)
        if self.earlier:
            file, size = self.earlier[0].file(store), self.earlier[1]
            return [Task(partial(_renew_buffer, file, size, examples, teacher), BUFFER)]
        return [Task(partial(_write_buffer, examples, teacher), BUFFER)]

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.tokens(self.taught.text) * (8 * KEPT_TOKENS + 2 * ID_BYTES)


def _write_buffer(examples: list[Example], teacher: Engine, target: Path) -> None:
    DistillationBuffer.prepare(examples, teacher.float_translator).save(target)


def _renew_buffer(
    earlier: ExampleFile, size: int, examples: list[Example], teacher: Engine, target: Path
) -> None:
    """Earlier sentences stay beside the new ones, with soft targets from the new teacher."""
    old, _ = load_examples([earlier], teacher.float_translator.tokenizer)
    both = list({tuple(each.source): each for each in (*old, *examples)}.values())
    _write_buffer([both[index] for index in shuffled(len(both), "buffer")[:size]], teacher, target)


@dataclass(frozen=True, eq=False)
class InheritedBuffer(BufferStep):
    """A copy of an earlier job's buffer, so that the next job needs only this output."""

    kind = "buffer"

    original_step: str
    original: ExampleFile = field(compare=False)

    def file(self, store: ArtifactStore) -> ExampleFile:
        return self.original._replace(location=store.location(self) / BUFFER)

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        copy_file(self.original.location.fetch(), self.file(store).location.local)
        return {}

    def estimated_bytes(self, footprint: Footprint) -> float:
        return sum(self.original.location.sizes().values())


def _inherit(name: str, file: ExampleFile) -> BufferStep:
    require(file.location.is_stored(), f"{file.location}, the buffer of {name}, is gone.")
    return InheritedBuffer(file.location.path.parent.name, file, label=f"buffer of {name}")


@dataclass(frozen=True, eq=False, kw_only=True)
class ScdPlusStage(Stage):
    method = ScdPlus.name
    averages = True

    buffers: tuple[tuple[BufferStep, ...], ...]  # each old domain's, in its directions
    alpha: float
    replay_ratio: float
    averaged: float

    def objective(self, store: ArtifactStore) -> MakeObjective:
        files = [[each.file(store) for each in directions] for directions in self.buffers]
        settings = ScdPlusSettings(self.alpha, self.replay_ratio, averaged=self.averaged)
        return partial(objective, files=files, settings=settings)


def objective(
    student: Student, files: Sequence[Sequence[ExampleFile]], settings: ScdPlusSettings
) -> Objective:
    loaded = (DistillationBuffer.load(each, student.model.tokenizer) for each in files)
    if not (buffers := [each for each in loaded if each.examples]):
        return replace(student.fine_tuning(), averaged=settings.averaged)
    domains = [each.examples for each in buffers]
    term = BufferDistillation(
        buffers, student.old_batches(domains, settings.replay_ratio), settings.alpha
    )
    old_dev = student.old_dev(domains, term.by_token)
    return Objective(
        [Supervised(student.batches), term], averaged=settings.averaged, old_dev=old_dev
    )


@dataclass
class BufferDistillation:
    """Distillation from stored soft targets: a sum of one mean for every buffer."""

    buffers: Sequence[DistillationBuffer]
    batches: OldBatches
    alpha: float

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        old = self.batches.batch(step, batch)
        by_token = self.by_token(network.head(network(old.examples)), old.places)
        return {"distillation": Loss(weighted_sum(by_token, old.token_weights), self.alpha)}

    def by_token(self, logits: Tensor, places: list[tuple[int, int]]) -> Tensor:
        rows = [(self.buffers[domain], index) for domain, index in places]
        tokens = sent_to(logits.device, torch.cat([each.likeliest[i] for each, i in rows]))
        wanted = sent_to(logits.device, torch.cat([each.probabilities[i] for each, i in rows]))
        return losses.partial_distillation(logits, tokens.long(), wanted)
