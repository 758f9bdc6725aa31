"""The steps from text to searchable keys."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from adaptmt.data.text import Text
from adaptmt.errors import DamagedError
from adaptmt.experiments.engine import Engine
from adaptmt.experiments.sharding import shards
from adaptmt.experiments.step import Lane, Part, Step
from adaptmt.experiments.store import summary_of
from adaptmt.experiments.system import System
from adaptmt.retrieval import indexing, shard
from adaptmt.retrieval.datastore import MANIFEST, Datastore, Origin
from adaptmt.storage.files import read_json
from adaptmt.storage.paths import children


@dataclass(frozen=True, eq=False)
class Keys(Step):
    """Shards for real `targets`. Their sources are given, or come from a reverse system.

    Back-translation and key extraction are one step, so that one pool of actors serves both.
    """

    kind = "keys"
    lane = Lane.DATA

    system: System
    sources: Text | System
    targets: Text
    earlier: tuple[Keys, ...] = ()  # rounds over the same targets, whose pairs are not repeated

    @property
    def are_real(self) -> bool:
        """Whether the sources are the targets' own, and neither copies nor back-translations."""
        return isinstance(self.sources, Text) and self.sources.digest != self.targets.digest

    def shards(self, root: Path) -> list[Path]:
        return children(self.folder(root), "shard-*")

    def parts(self, root: Path) -> list[Part]:
        engine, parts = self.system.engine(root), []
        reverse = self.sources.engine(root) if isinstance(self.sources, System) else None
        for number, indexes in enumerate(shards(self.targets.lines)):
            name = f"shard-{number:05}"
            targets = [self.targets.lines[i] for i in indexes]
            sources = reverse or [cast(Text, self.sources).lines[i] for i in indexes]
            earlier = [each.folder(root) / name for each in self.earlier]
            work = partial(_write_shard, engine, sources, targets, earlier)
            parts.append(Part(self.folder(root) / name, work, len(targets)))
        return parts

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        counts = [read_json(part.target / shard.COUNTS) for part in parts]
        return {name: sum(each[name] for each in counts) for name in counts[0]}


def _write_shard(
    engine: Engine,
    sources: Sequence[str] | Engine,
    targets: Sequence[str],
    earlier: Sequence[Path],
    folder: Path,
) -> None:
    if isinstance(sources, Engine):
        sources = sources.translate(targets)
    known = {pair for each in earlier for pair in shard.read_pairs(each)}
    pairs = [pair for pair in zip(sources, targets, strict=True) if pair[0] and pair not in known]
    shard.write(folder, engine.translator, pairs)


@dataclass(frozen=True, eq=False)
class Index(Step):
    """Shards made searchable."""

    kind = "index"

    keys: tuple[Keys, ...]
    gated: bool | None = None
    queried_by: System | None = None  # if not by the system that made the keys

    def datastore(self, root: Path) -> Datastore:
        real = (each.are_real for each in self.keys for _ in shards(each.targets.lines))
        origins = tuple(Origin(real=each) for each in real)
        return replace(Datastore.open(self.folder(root) / "store"), origins=origins)

    def fits(self, root: Path) -> bool:
        """Shards that are built again on other hardware may hold other back-translations."""
        return self.counts_as(self.folder(root) / "store", root)

    def counts_as(self, datastore: Path, root: Path) -> bool:
        with suppress(DamagedError, FileNotFoundError):  # it is asked again once they are back
            size = sum(summary_of(each, root)["keys"] for each in self.keys)
            return size == read_json(datastore / MANIFEST)["size"]
        return True

    def parts(self, root: Path) -> list[Part]:
        all_shards = [each for keys in self.keys for each in keys.shards(root)]
        engine = (self.queried_by or self.keys[0].system).engine(root)
        work = partial(_write_index, engine, all_shards, bool(self.gated))
        return [Part(self.folder(root) / "store", work)]


def _write_index(engine: Engine, all_shards: list[Path], gated: bool, folder: Path) -> None:
    folder.mkdir()
    indexing.gather(all_shards, engine.translator.model, folder, gated).save(folder)
