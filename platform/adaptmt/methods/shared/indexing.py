"""The steps from text to searchable keys."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from adaptmt.data.text import Text
from adaptmt.methods.shared.engine import DatastoreReference, Engine
from adaptmt.methods.shared.footprint import ID_BYTES, TEXT_BYTES, Footprint
from adaptmt.methods.shared.sharding import shards
from adaptmt.methods.shared.system import DatastoreStep, System
from adaptmt.retrieval import indexing, shard
from adaptmt.retrieval.approximate import MAX_SCALAR_KEYS
from adaptmt.retrieval.datastore import Origin
from adaptmt.storage.files import read_json
from adaptmt.storage.location import Location
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

INDEXED = "store"  # the datastore's folder in an index's artifact
CODE_BYTES = 64  # of a key in a large index


@dataclass(frozen=True, eq=False)
class Keys(Step):
    """Shards for real `targets`. Their sources are given, or come from a reverse system.

    Back-translation and key extraction are one step, so that a shard's text travels once.
    """

    kind = "keys"
    version = 2

    system: System
    sources: Text | System
    targets: Text
    earlier: tuple[Keys, ...] = ()  # rounds over the same targets, whose pairs are not repeated

    @property
    def are_real(self) -> bool:
        """Whether the sources are the targets' own, and neither copies nor back-translations."""
        return isinstance(self.sources, Text) and self.sources.digest != self.targets.digest

    @cached_property
    def shard_names(self) -> list[str]:
        return [f"shard-{number:05}" for number in range(len(shards(self.targets.lines)))]

    def tasks(self, store: ArtifactStore) -> list[Task]:
        engine, reverse, texts = self.system.engine(store), None, {"targets": self.targets}
        if isinstance(self.sources, System):
            reverse = self.sources.engine(store)
        else:
            texts["sources"] = self.sources
        return [
            Task(
                partial(
                    _write_shard, engine, reverse, [store.location(x) / name for x in self.earlier]
                ),
                name,
                rows={side: [text.lines[i] for i in indexes] for side, text in texts.items()},
            )
            for name, indexes in zip(self.shard_names, shards(self.targets.lines), strict=True)
        ]

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        return {name: sum(each[name] for each in results) for name in results[0]}

    def estimated_bytes(self, footprint: Footprint) -> float:
        return footprint.tokens(self.targets) * (2 * footprint.width + 4 + 2 * TEXT_BYTES)


def _write_shard(
    engine: Engine,
    reverse: Engine | None,
    earlier: Sequence[Location],
    target: Path,
    targets: Sequence[str],
    sources: Sequence[str] = (),
) -> dict[str, int]:
    if reverse:
        sources = [each.text if each.is_whole else "" for each in reverse.render(targets)]
    known = {pair for each in earlier for pair in shard.read_pairs(each.fetch())}
    pairs = [pair for pair in zip(sources, targets, strict=True) if pair[0] and pair not in known]
    shard.write(target, engine.translator, pairs)
    return read_json(target / shard.COUNTS) | {"unsound": sources.count("")}


@dataclass(frozen=True, eq=False)
class Index(DatastoreStep):
    """Shards made searchable."""

    kind = "index"
    version = 2

    keys: tuple[Keys, ...]
    gated: bool = False
    queried_by: System | None = None  # if not by the system that made the keys

    @property
    def points_into(self) -> tuple[Keys, ...]:
        return self.keys

    def reference(self, store: ArtifactStore) -> DatastoreReference:
        return replace(super().reference(store), folder=store.location(self) / INDEXED)

    def fits(self, store: ArtifactStore) -> bool:
        """Shards that are built again on other hardware may hold other back-translations."""
        return store.summary(self)["keys"] == sum(store.summary(x)["keys"] for x in self.keys)

    def tasks(self, store: ArtifactStore) -> list[Task]:
        engine = (self.queried_by or self.keys[0].system).engine(store)
        parts = [(store.location(x), x.shard_names, Origin(real=x.are_real)) for x in self.keys]
        return [Task(partial(_write_index, engine, parts, self.gated), INDEXED)]

    def estimated_bytes(self, footprint: Footprint) -> float:
        keys, width = sum(footprint.tokens(each.targets) for each in self.keys), footprint.width
        code = width if keys <= MAX_SCALAR_KEYS else CODE_BYTES
        index = keys * (code + ID_BYTES) if keys > indexing.MAX_EXACT_KEYS else 0
        return index + (4 * width**2 + 2 * ID_BYTES * keys if self.gated else 0)


def _write_index(
    engine: Engine, parts: list[tuple[Location, list[str], Origin]], gated: bool, target: Path
) -> dict[str, int]:
    origins: dict[Path, Origin] = {}
    for artifact, names, origin in parts:
        origins |= dict.fromkeys(map(artifact.fetch().joinpath, names), origin)
    target.mkdir()
    datastore = indexing.gather(list(origins), engine.translator.model, target, gated)
    replace(datastore, origins=tuple(origins.values())).save(target)
    return {"keys": datastore.size}
