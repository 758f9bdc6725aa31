"""A translation system as a plan sees it: weights that may not exist yet, and how they are used."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from adaptmt.data.domain import Domain
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.experiments.engine import Engine
from adaptmt.experiments.step import Step
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.retrieval.datastore import Datastore


class Weights(Protocol):
    """A pretrained model, or the stage that trains one."""

    @property
    def name(self) -> str: ...

    def source(self, root: Path) -> ModelSource: ...


@dataclass(frozen=True)
class Pretrained:
    name: str  # the content's, not the user's
    found: ModelSource = field(compare=False)

    @classmethod
    def find(cls, model: str, *directions: tuple[str, str]) -> Pretrained:
        """Fails here, before any work, if the model lacks one of the directions."""
        found = ModelSource.find(model)
        tokenizer = Tokenizer(found, *directions[0])
        for direction in directions[1:]:
            tokenizer.turned(*direction)
        return cls(found.identity(), found)

    def source(self, root: Path) -> ModelSource:
        return self.found


@dataclass(frozen=True)
class System:
    weights: Weights
    src: str
    tgt: str
    decode: DecodeSettings
    seed: int | None = None  # set only when sampling, so that seeds share all other decoding
    datastore: Step | None = None  # a step whose folder is a datastore

    def turned(self, domain: Domain) -> System:
        """The same weights, in a domain's direction."""
        return replace(self, src=domain.src, tgt=domain.tgt)

    def engine(self, root: Path) -> Engine:
        datastore = Datastore.open(self.datastore.folder(root)) if self.datastore else None
        source, identity = self.weights.source(root), self.weights.name
        return Engine(source, identity, self.src, self.tgt, self.decode, self.seed or 0, datastore)
