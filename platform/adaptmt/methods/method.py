"""What a method is: its traits, its settings, and the systems that it plans."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from adaptmt.methods.shared.domains import JobDomains, Order
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.methods.shared.system import Pretrained, System
from adaptmt.methods.shared.train_defaults import TrainDefaults
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.settings import LoraSettings, TrainSection
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step

Sections = tuple[tuple[str, type], ...]  # keys of a job file, each with its class of settings


class JobSettings(Protocol):
    @property
    def seed(self) -> int: ...

    @property
    def train(self) -> TrainSection: ...

    @property
    def lora(self) -> LoraSettings: ...

    @property
    def custom(self) -> Mapping[str, Any]: ...

    def section[Settings](self, kind: type[Settings]) -> Settings: ...


class BufferStep(Step, ABC):
    """A step whose artifact a later job needs in order to continue from a stage."""

    @abstractmethod
    def file(self, store: ArtifactStore) -> ExampleFile: ...


@dataclass(frozen=True)
class Schedule:
    """The systems of one run, by stage. With retrieval, its stages are rounds."""

    order: Order
    systems: Mapping[int, System]
    serves_all: bool = True  # or only the domain that it was made for
    buffers: Mapping[int, Mapping[str, BufferStep]] = field(default_factory=dict)
    rounds: Rounds | None = None  # if they may stop early


@dataclass(eq=False)
class Method(ABC):
    """An instance plans the runs of one method or variant, with one seed."""

    name: ClassVar[str]
    uses_dev: ClassVar[bool]  # it has no default, since a wrong one would flatter a sweep's trials
    sections: ClassVar[Sections] = ()  # those that it adds to a job file
    has_orders: ClassVar[bool] = False  # a run covers all the domains of an order
    is_sequential: ClassVar[bool] = False  # it learns them one after another
    retrieves: ClassVar[bool] = False
    needs_pairs: ClassVar[bool] = True  # to train on
    needs_text: ClassVar[bool] = True  # pairs, or else monolingual text

    title: str  # the method's name, or a variant's
    job: JobSettings
    domains: JobDomains
    start: System  # the pretrained model, or the one that the method is to build on
    pretrained: System
    reverse: Callable[[], Pretrained]  # finds the model that back-translates
    defaults: TrainDefaults
    is_continuing: bool = False
    inherited: Mapping[str, ExampleFile] = field(default_factory=dict)  # an earlier job's buffers

    @classmethod
    def learns_from_dev(cls, job: JobSettings) -> bool:
        """Tell whether it does with these settings. A sweep then scores it on a held-out half."""
        return cls.uses_dev

    @abstractmethod
    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]: ...
