"""`scd` distils the previous stage on old domains' source text, and can add a contrastive term."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from adaptmt.data.text import Text
from adaptmt.errors import AdaptmtError, require_not_negative, require_positive
from adaptmt.methods.method import JobSettings
from adaptmt.methods.scd_plus import ScdPlusSettings
from adaptmt.methods.shared.engine import Engine
from adaptmt.methods.shared.footprint import ID_BYTES, Footprint
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective
from adaptmt.methods.shared.system import System
from adaptmt.methods.shared.training import Position, SequentialMethod
from adaptmt.methods.shared.translation import TeacherExamples
from adaptmt.models.batch import Example, by_example, sent_to
from adaptmt.models.layers import Head
from adaptmt.models.network import Network
from adaptmt.training import losses
from adaptmt.training.batches import OldBatches
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.student import Student
from adaptmt.training.teacher_cache import Feature, Space, TeacherCache, sentence_features
from adaptmt.training.terms import Loss, Objective, Supervised, weighted_sum
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

if TYPE_CHECKING:
    from adaptmt.data.domain import Domain


CACHE = "cache.safetensors"


@dataclass(frozen=True)
class ScdSettings:
    alpha: float = 0.5
    beta: float = 0.0  # neither the paper's 0.5 nor any other form of the term has gained BLEU
    temperature: float = 0.1
    feature: Feature = "mean"
    space: Space = "raw"  # in which H is compared
    replay_ratio: float = 0.5  # old-domain tokens in a batch, over train.batch_tokens
    # These three decide the teacher caches, and name a stage only through those.
    text: Literal["dev", "pool", "general"] = field(default="dev", compare=False)
    sentences: int | None = field(default=None, compare=False)
    negatives: Literal["new-domain", "batch"] = field(default="new-domain", compare=False)

    def __post_init__(self) -> None:
        require_positive(self, "temperature", "replay_ratio", "sentences")
        require_not_negative(self, "alpha", "beta")


class Scd(SequentialMethod):
    name = "scd"
    sections = (("scd", ScdSettings),)

    @classmethod
    def learns_from_dev(cls, job: JobSettings) -> bool:
        return job.train.stops_early or job.section(ScdSettings).text == "dev"

    def own_stage(self, at: Position) -> Stage | None:
        own, general, rival = self.job.section(ScdSettings), self.domains.general, None
        groups = [[general]] if general and own.text == "pool" else []
        groups += [self.domains.by_name[name] for name in at.old]
        if not (groups and (own.alpha or own.beta)):
            return None
        if own.beta and own.negatives == "new-domain":
            rival = self.with_weights(self.stage(Stage, self.pretrained.weights, (at.new,)))

        def cache(domain: Domain) -> TeacherPass:
            label = f"teacher after {' > '.join(at.old) or 'no domain'}: {domain.name}"
            taught = TeacherExamples(at.teacher.turned(domain), self._text(domain), label=label)
            return TeacherPass(taught, rival and rival.turned(domain), own.feature, label=label)

        caches = tuple(tuple(map(cache, directions)) for directions in groups)
        return self.next_stage(ScdStage, at, caches=caches, settings=own)

    def _text(self, domain: Domain) -> Text:
        """Return the source text that stands for an old domain."""
        own, general, seed = self.job.section(ScdSettings), self.domains.general, self.job.seed
        if own.text == "pool":
            size = own.sentences or self.job.section(ScdPlusSettings).sentences
            return domain.sample_of_pool(size, seed)
        if own.text == "dev":
            return domain.unlabelled.sample(own.sentences, seed)
        if general is None:
            raise AdaptmtError("scd.text is general, but the job has no `general` folder.")
        dev = domain.unlabelled  # gives the size, and makes each domain's sample another
        general = general.turned(domain.src, general.tgt)
        return general.sample_of_pool(own.sentences or len(dev), f"{seed} {dev.digest}")


@dataclass(frozen=True, eq=False)
class TeacherPass(Step):
    """Fills the teacher cache of one old domain."""

    kind = "teacher-cache"

    taught: TeacherExamples  # of the domain's unlabelled text, by the teacher
    new_domain: System | None  # the model that gives the negatives
    feature: Feature

    def file(self, store: ArtifactStore) -> ExampleFile:
        teacher = self.taught.system
        return ExampleFile(store.location(self) / CACHE, teacher.src, teacher.tgt)

    def tasks(self, store: ArtifactStore) -> list[Task]:
        examples, teacher = self.taught.examples(store), self.taught.system.engine(store)
        new_domain = self.new_domain.engine(store) if self.new_domain else None
        return [Task(partial(_write_cache, examples, teacher, new_domain, self.feature), CACHE)]

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.tokens(self.taught.text) * (4 * footprint.width + 2 * ID_BYTES)


def _write_cache(
    examples: list[Example],
    teacher: Engine,
    new_domain: Engine | None,
    feature: Feature,
    target: Path,
) -> None:
    rival = new_domain.float_translator if new_domain else None
    TeacherCache.prepare(examples, teacher.float_translator, rival, feature).save(target)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScdStage(Stage):
    version = 3
    method = Scd.name

    caches: tuple[tuple[TeacherPass, ...], ...]  # each old domain's, in its directions
    settings: ScdSettings

    def objective(self, store: ArtifactStore) -> MakeObjective:
        files = [[each.file(store) for each in directions] for directions in self.caches]
        return partial(objective, files=files, settings=self.settings)


def objective(
    student: Student, files: Sequence[Sequence[ExampleFile]], settings: ScdSettings
) -> Objective:
    caches = [TeacherCache.load(each, student.model.tokenizer) for each in files]
    # A teacher that made no sound translation of a domain has nothing there to forget.
    if not (caches := [each for each in caches if each.examples]):
        return student.fine_tuning()
    domains, head = [each.examples for each in caches], student.frozen(student.model.network.head)
    terms = ScdTerms(caches, student.old_batches(domains, settings.replay_ratio), head, settings)
    old_dev = student.old_dev(domains, terms.by_token)
    return Objective([Supervised(student.batches), terms], old_dev=old_dev)


@dataclass
class ScdTerms:
    """The distillation and the contrastive term, each a sum of one mean for every old domain."""

    caches: Sequence[TeacherCache]
    batches: OldBatches
    teacher_head: Head
    scd: ScdSettings

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        old, scd, found = self.batches.batch(step, batch), self.scd, {}
        states = network(old.examples)
        if scd.alpha:
            by_token = self.by_token(network.head(states), old.places)
            found["distillation"] = Loss(weighted_sum(by_token, old.token_weights), scd.alpha)
        if scd.beta:
            anchors = sentence_features(by_example(states, old.examples), scd.feature)
            by_domain = [[i for d, i in old.places if d == n] for n in range(len(self.caches))]
            pieces = zip(anchors.split(list(map(len, by_domain))), by_domain, strict=True)
            by_sentence = torch.cat([self._contrastive(n, *each) for n, each in enumerate(pieces)])
            found["contrastive"] = Loss(weighted_sum(by_sentence, old.sentence_weights), scd.beta)
        return found

    def by_token(self, logits: Tensor, places: list[tuple[int, int]]) -> Tensor:
        states = torch.cat([self.caches[domain].teacher_states[i] for domain, i in places])
        return losses.distillation(logits, self.teacher_head(sent_to(logits.device, states)))

    def _contrastive(self, domain: int, anchors: Tensor, indexes: list[int]) -> Tensor:
        """Each old domain has its own objective, with its own sentences as the negatives."""
        cache, device = self.caches[domain], anchors.device
        centre, axes = self._spaces[domain]
        teacher = sentence_features([cache.teacher_states[i] for i in indexes], self.scd.feature)

        def placed(features: Tensor) -> Tensor:
            with torch.autocast(device.type, enabled=False):
                return (features.float() - centre) @ axes

        return losses.contrastive(
            placed(anchors),
            placed(sent_to(device, teacher)),
            None if cache.negatives is None else placed(sent_to(device, cache.negatives[indexes])),
            self.scd.temperature,
        )

    def __post_init__(self) -> None:
        device, scd = self.teacher_head.output.weight.device, self.scd
        spaces = (each.space(scd.space, scd.feature) for each in self.caches if scd.beta)
        self._spaces = [(centre.to(device), axes.to(device)) for centre, axes in spaces]
