"""A translation system as a plan sees it: weights that may not exist yet, and how they are used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.methods.shared.engine import DatastoreReference, Engine
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.location import locate
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step, digest

if TYPE_CHECKING:
    from adaptmt.data.domain import Domain

# The two things that `auto` can stand for, as keys of `ArtifactStore.resolved`.
DECODING, FLOATS = "decoding", "training"


class Weights(Protocol):
    """A pretrained model, or the step that makes one."""

    @property
    def name(self) -> str: ...

    @property
    def origin(self) -> str:
        """The name of the pretrained model that lends the tokenizer."""

    def source(self, store: ArtifactStore) -> ModelSource: ...


@dataclass(frozen=True)
class Pretrained:
    name: str  # the content's, not the user's
    found: ModelSource = field(compare=False)
    prompt: str | None = None  # as in `found`. Here it is a part of the steps' names

    @classmethod
    def of(cls, found: ModelSource, directions: Sequence[tuple[str, str]]) -> Pretrained:
        """Fail here, before any work, if the model lacks one of the directions."""
        tokenizer = Tokenizer(found, *directions[0])
        for direction in directions[1:]:
            tokenizer.turned(*direction)
        return cls(found.identity(), found, found.prompt)

    @property
    def origin(self) -> str:
        return self.name

    def source(self, store: ArtifactStore) -> ModelSource:
        """Nodes ask the hub or S3 themselves. A folder that they may not see goes as a copy."""

        def shared(found: ModelSource, name: str) -> ModelSource:
            if store.workers_share_disk or found.revision or locate(found.name).is_remote:
                return found
            return replace(found, copy=store.share(name, found.files()))

        base = self.found.base and shared(self.found.base, digest(self.name))
        return replace(shared(self.found, self.name), base=base)


class DatastoreStep(Step):
    """A step whose artifact holds a datastore, and whose summary counts its `keys`."""

    def reference(self, store: ArtifactStore) -> DatastoreReference:
        artifacts = tuple(map(store.location, (self, *self.points_into)))
        return DatastoreReference(artifacts[0], artifacts)


@dataclass(frozen=True)
class System:
    weights: Weights
    src: str
    tgt: str
    decode: DecodeSettings
    seed: int | None = None  # set only when sampling, so that seeds share all other decoding
    datastore: DatastoreStep | None = None

    def turned(self, domain: Domain) -> System:
        """Return the same weights, in a domain's direction."""
        return replace(self, src=domain.src, tgt=domain.tgt)

    def engine(self, store: ArtifactStore) -> Engine:
        asked = self.decode.precision
        precision: Any = store.resolved.get(DECODING, asked) if asked == "auto" else asked
        return Engine(
            self.weights.source(store),
            self.weights.name,
            self.src,
            self.tgt,
            self.decode,
            precision,
            float_precision(asked, store),
            self.seed or 0,
            self.datastore.reference(store) if self.datastore else None,
        )


def float_precision(asked: str, store: ArtifactStore) -> Any:
    """Return the precision of training and of soft targets, as the output has resolved it."""
    return store.resolved.get(FLOATS, "auto") if asked in ("auto", "int8") else asked
