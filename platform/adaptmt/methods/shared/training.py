"""What the methods that train have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from adaptmt.data.text import Corpus
from adaptmt.errors import require
from adaptmt.methods.method import BufferStep, Method, Schedule
from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.system import System, Weights

Samples = tuple[tuple[Corpus, ...], ...]  # some pairs of each domain, in its directions


@dataclass(frozen=True)
class JointSettings:
    """They hold for any stage that mixes several domains or directions."""

    temperature: float = 5.0

    def __post_init__(self) -> None:
        require(self.temperature >= 1, "temperature must be at least 1")


class TrainingMethod(Method):
    def stage[Kind: Stage](
        self, kind: type[Kind], parent: Weights, names: Order, split: str = "train", **own: Any
    ) -> Kind:
        """Make a stage on these domains, whose order makes no difference."""
        corpora = [Corpus(x.src, x.tgt, getattr(x, split)) for x in self.domains.flat(names)]
        corpora.sort(key=lambda each: (each.src, each.tgt, each.pairs.sources.digest))
        usual: dict[str, Any] = {
            "temperature": self.job.section(JointSettings).temperature if corpora[1:] else 1.0,
            "train": self.job.train,
            "label": f"{Stage.method if kind is Stage else self.title} {' + '.join(names)}",
        }
        return kind(parent=parent, corpora=tuple(corpora), seed=self.job.seed, **usual | own)

    def sample(self, name: str, split: str, size: int) -> tuple[Corpus, ...]:
        """Return so many random pairs of a domain, divided among its directions."""
        # Every later stage of every order asks again, and a draw shuffles all the domain's pairs.
        if (key := (name, split, size)) not in self._samples:
            self._samples[key] = self._drawn(*key)
        return self._samples[key]

    @cached_property
    def _samples(self) -> dict[tuple[str, str, int], tuple[Corpus, ...]]:
        return {}

    def _drawn(self, name: str, split: str, size: int) -> tuple[Corpus, ...]:
        directions, found = self.domains.by_name[name], []
        for domain in directions:
            pairs = getattr(domain, split)
            require(
                bool(pairs),
                f"{domain.location}: {self.name} needs {split} pairs that are not in test.",
            )
            some, _ = pairs.split(max(size // len(directions), 1), self.job.seed)
            found.append(Corpus(domain.src, domain.tgt, some))
        return tuple(found)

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
            yield Schedule(whole, {len(whole): self.with_weights(self.model_for(names))})


@dataclass(frozen=True)
class Position:
    """Where a stage stands in its run."""

    teacher: System  # the one before it
    old: Order  # the domains that the teacher has learnt, with the known ones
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
            at = Position(self.after(learnt[:-1]), (*self.domains.known, *learnt[:-1]), learnt[-1])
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
