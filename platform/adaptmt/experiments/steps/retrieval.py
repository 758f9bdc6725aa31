"""The steps from text to a fitted datastore."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from adaptmt.corpus.text import Bitext, Pair, Text
from adaptmt.evaluation.scores import score
from adaptmt.experiments.engine import Engine, retriever_of
from adaptmt.experiments.sharding import shards
from adaptmt.experiments.step import SCRATCH, Lane, Part, Step
from adaptmt.experiments.steps.translation import Score, gather, translating_parts
from adaptmt.experiments.store import summary_of
from adaptmt.experiments.system import System
from adaptmt.files import read_json, write_json
from adaptmt.knn import shard
from adaptmt.knn.datastore import Datastore
from adaptmt.knn.fitting import FitSettings, screen
from adaptmt.knn.mixing import Mixing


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
    earlier: tuple["Keys", ...] = ()  # rounds over the same targets, whose pairs are not repeated

    def shards(self, root: Path) -> list[Path]:
        return sorted(self.folder(root).glob("shard-*"))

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

    def datastore(self, root: Path) -> Datastore:
        return Datastore.open(self.folder(root) / "store")

    def parts(self, root: Path) -> list[Part]:
        all_shards = [each for keys in self.keys for each in keys.shards(root)]
        work = partial(_write_index, self.keys[0].system.engine(root), all_shards)
        return [Part(self.folder(root) / "store", work)]


def _write_index(engine: Engine, all_shards: list[Path], folder: Path) -> None:
    folder.mkdir()
    Datastore.over(all_shards, engine.translator.model, folder).save(folder)


@dataclass(frozen=True, eq=False)
class Screening(Step):
    """The settings of tau and lambda that are worth decoding."""

    kind = "screening"

    system: System
    index: Index
    dev: Bitext
    settings: FitSettings

    def candidates(self, root: Path) -> list[Mixing]:
        return [Mixing.from_json(each) for each in read_json(self.folder(root) / "candidates.json")]

    def parts(self, root: Path) -> list[Part]:
        engine, datastore = self.system.engine(root), self.index.datastore(root)
        work = partial(_write_candidates, engine, datastore, list(self.dev), self.settings)
        return [Part(self.folder(root) / "candidates.json", work, len(self.dev))]


def _write_candidates(
    engine: Engine, datastore: Datastore, dev: list[Pair], settings: FitSettings, path: Path
) -> None:
    candidates = screen(engine.translator, retriever_of(datastore), dev, settings)
    write_json(path, [each.to_json() for each in candidates])


@dataclass(frozen=True, eq=False)
class Fit(Step):
    """A datastore with the candidate that gives the best dev BLEU.

    Unless lambda was fixed, no retrieval is a candidate too, and it wins a tie.
    """

    kind = "datastore"

    index: Index  # the screened one, or that with held-out pairs put back
    screening: Screening
    unaided: Score | None  # dev without retrieval

    def parts(self, root: Path) -> list[Part]:
        screening, parts = self.screening, []
        engine, datastore = screening.system.engine(root), screening.index.datastore(root)
        for mixing, folder in self._trials(root).items():
            trial = replace(engine, datastore=replace(datastore, mixing=mixing))
            parts += translating_parts(trial, screening.dev.sources, folder)
        return parts

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        dev, first = self.screening.dev, self.screening.candidates(root)[0]
        bleu: dict[Mixing, float] = {}
        if self.unaided is not None:
            bleu[replace(first, lambda_=0.0)] = summary_of(self.unaided, root)["bleu"]
        for mixing, folder in self._trials(root).items():
            hypotheses = gather(dev.sources, folder)
            bleu[mixing] = score(hypotheses, dev.targets.lines, self.screening.system.tgt)["bleu"]
        best = max(bleu, key=bleu.__getitem__, default=first)
        datastore = replace(self.index.datastore(root), mixing=best)
        datastore.save(self.folder(root))
        trials = [mixing.to_json() | {"dev_bleu": value} for mixing, value in bleu.items()]
        return {"keys": datastore.size, **best.to_json(), "trials": trials}

    def _trials(self, root: Path) -> dict[Mixing, Path]:
        """The candidates to decode, each with its folder. A fixed lambda leaves no choice."""
        candidates = [] if self.unaided is None else self.screening.candidates(root)
        return {each: self.folder(root) / SCRATCH / str(each.lambda_) for each in candidates}
