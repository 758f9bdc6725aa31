"""What the methods that train have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from adaptmt.data.text import Bitext, Corpus
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import require
from adaptmt.methods.method import BufferStep, JobSettings, Method, Schedule
from adaptmt.methods.shared.cleaning import Cleaning
from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.system import System, Weights
from adaptmt.training.settings import TrainSection, TrainSettings

if TYPE_CHECKING:
    from adaptmt.data.domain import Domain

MIN_DEV_PAIRS, MAX_DEV_PAIRS = 100, 2000  # in a check, which grows with the training pairs

Samples = tuple[tuple[Corpus, ...], ...]  # some pairs of each domain, in its directions


@dataclass(frozen=True)
class JointSettings:
    """They hold for any stage that mixes several domains or directions."""

    temperature: float = 5.0

    def __post_init__(self) -> None:
        require(self.temperature >= 1, "temperature must be at least 1")


def corpora_of(domains: Iterable[Domain], pairs: Iterable[Bitext]) -> tuple[Corpus, ...]:
    """Return some pairs of each domain, in an order that is not the domains' own."""
    corpora = (Corpus(x.src, x.tgt, y) for x, y in zip(domains, pairs, strict=True))
    return tuple(sorted(corpora, key=lambda each: (each.src, each.tgt, each.pairs.sources.digest)))


class TrainingMethod(Method):
    @classmethod
    def learns_from_dev(cls, job: JobSettings) -> bool:
        return cls.uses_dev or job.train.stops_early

    def stage[Kind: Stage](
        self,
        kind: type[Kind],
        parent: Weights,
        names: Order,
        train: TrainSection | None = None,
        old_pairs: Mapping[str, tuple[Corpus, ...]] | None = None,
        **own: Any,
    ) -> Kind:
        """Make a stage on these domains, whose order makes no difference.

        `old_pairs` has any samples of other domains that it learns, so that they are cleaned too.
        """
        train, domains = train or self.job.train, self.domains.flat(names)
        pairs = [x.train_and_dev[0] if train.stops_early else x.train for x in domains]
        corpora, rank = corpora_of(domains, pairs), self.job.lora.rank if kind.takes_lora else None
        settings = self.defaults.resolve(train, corpora, rank)
        checked = [each.train for each in domains]
        # Cleaning costs a good part of an epoch, so a stage far shorter than that takes a sample.
        if train.clean and (surplus := self.defaults.surplus(settings, corpora)) > 1:
            checked = [self._sample_of(x, "train", len(x.train) // surplus) for x in domains]
            corpora = corpora_of(domains, checked)
        to_clean = list(zip(domains, checked, strict=True)) + [
            (domain, sample.pairs)
            for name, samples in (old_pairs or {}).items()
            for domain, sample in zip(self.domains.by_name[name], samples, strict=True)
        ]
        size = min(max(sum(map(len, pairs)) // 8, MIN_DEV_PAIRS), MAX_DEV_PAIRS)
        size = max(size // len(domains), MIN_DEV_PAIRS // 2)
        dev = corpora_of(domains, [each.train_and_dev[1].head(size) for each in domains])
        usual: dict[str, Any] = {
            "dev" if train.stops_early else "probe": dev,
            "cleanings": self._cleanings(to_clean) if train.clean else None,
            "label": f"{Stage.method if kind is Stage else self.title} {' + '.join(names)}",
        }
        return self.stage_on(kind, parent, corpora, settings, **usual | own)

    def stage_on[Kind: Stage](
        self,
        kind: type[Kind],
        parent: Weights,
        corpora: tuple[Corpus, ...],
        train: TrainSettings,
        **own: Any,
    ) -> Kind:
        temperature = self.job.section(JointSettings).temperature if corpora[1:] else 1.0
        own |= {"temperature": temperature, "seed": self.job.seed}
        return kind(parent=parent, corpora=corpora, train=train, **own)

    def _cleanings(self, texts: Iterable[tuple[Domain, Bitext]]) -> tuple[Cleaning, ...]:
        """The pretrained model judges, so that all methods and orders share the step."""
        judge = System(self.pretrained.weights, "", "", DecodeSettings())
        found = (Cleaning(judge.turned(x), pairs, x, label=x.name) for x, pairs in texts)
        return tuple(sorted(found, key=lambda each: each.name))

    def sample(self, name: str, split: str, size: int) -> tuple[Corpus, ...]:
        """Return so many random pairs of a domain, divided among its directions."""
        directions = self.domains.by_name[name]
        size = max(size // len(directions), 1)
        return tuple(Corpus(x.src, x.tgt, self._sample_of(x, split, size)) for x in directions)

    def _sample_of(self, domain: Domain, split: str, size: int) -> Bitext:
        # Every later stage of every order asks again, and a draw shuffles all the domain's pairs.
        if (key := (domain.name, split, size)) not in self._samples:
            pairs = getattr(domain, split)
            require(
                bool(pairs),
                f"{domain.location}: {self.name} needs {split} pairs that are not in test.",
            )
            self._samples[key] = pairs.split(size, self.job.seed)[0] if size < len(pairs) else pairs
        return self._samples[key]

    @cached_property
    def _samples(self) -> dict[tuple[str, str, int], Bitext]:
        return {}

    def with_weights(self, weights: Weights) -> System:
        return replace(self.pretrained, weights=weights)


class OneDomainMethod(TrainingMethod):
    """It trains a model for each domain."""

    @abstractmethod
    def model_for(self, domain: str) -> Stage: ...

    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]:
        for name in self.domains.new:
            yield Schedule((name,), {1: self.with_weights(self.model_for(name))}, serves_all=False)


class AllDomainsMethod(TrainingMethod):
    """It makes one model from all the domains at once, so their order makes no difference."""

    has_orders = True

    @abstractmethod
    def model_for(self, names: Order) -> Weights: ...

    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]:
        first_by_set: dict[frozenset[str], Order] = {}
        for order in orders:
            first_by_set.setdefault(frozenset(order), order)
        for order in first_by_set.values():
            whole = (*self.domains.known, *order)
            names = whole if self.is_continuing else order  # or the model has learnt the known ones
            model = self.model_for(tuple(dict.fromkeys(names)))
            yield Schedule(whole, {len(whole): self.with_weights(model)})


@dataclass(frozen=True)
class Position:
    """Where a stage stands in its run."""

    teacher: System  # the one before it
    learnt: Order  # the job's own domains that the teacher has learnt
    old: Order  # those and the known ones, but not the new domain if it is learnt again
    new: str


class SequentialMethod(TrainingMethod):
    """It learns domain after domain. Orders that begin alike share those stages."""

    has_orders = is_sequential = True

    @abstractmethod
    def own_stage(self, at: Position) -> Stage | None:
        """Return None where the method has nothing to keep, and so shares plain fine-tuning."""

    def buffers(self, learnt: Order) -> Mapping[str, BufferStep]:
        return {}

    def next_stage[Kind: Stage](self, kind: type[Kind], at: Position, **own: Any) -> Kind:
        label = f"{Stage.method if kind is Stage else self.title} {' > '.join((*at.old, at.new))}"
        return self.stage(kind, at.teacher.weights, (at.new,), label=label, **own)

    def after(self, learnt: Order) -> System:
        """Return the system that has learnt these new domains, one after another."""
        if learnt not in self._systems:
            earlier, new = learnt[:-1], learnt[-1]
            old = tuple(x for x in dict.fromkeys((*self.domains.known, *earlier)) if x != new)
            at = Position(self.after(earlier), earlier, old, new)
            stage = self.own_stage(at) or self.next_stage(Stage, at)
            self._systems[learnt] = self.with_weights(stage)
        return self._systems[learnt]

    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]:
        """Stages count on from the known domains, whose model is scored as the last of them."""
        known = self.domains.known
        for order in orders:
            learnt = {len(known) + n: order[:n] for n in range(not known, len(order) + 1)}
            systems = {stage: self.after(each) for stage, each in learnt.items()}
            buffers = {stage: self.buffers(each) for stage, each in learnt.items()}
            yield Schedule((*known, *order), systems, buffers=buffers)

    @cached_property
    def _systems(self) -> dict[Order, System]:
        return {(): self.start}
