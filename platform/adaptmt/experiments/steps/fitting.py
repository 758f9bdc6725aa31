"""The steps that decide how far to trust a datastore: a gate, or a fixed tau and lambda."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from adaptmt.data.text import Bitext, Pair
from adaptmt.evaluation.scores import score
from adaptmt.experiments.engine import Engine, retriever_of
from adaptmt.experiments.step import SCRATCH, Part, Step
from adaptmt.experiments.steps.retrieval import Index
from adaptmt.experiments.steps.translation import Score, gather, translating_parts
from adaptmt.experiments.store import summary_of
from adaptmt.experiments.system import System
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.gate_fitting import GateSettings, fit_gate
from adaptmt.retrieval.likelihood_search import FitSettings, Promise, promise, screen
from adaptmt.retrieval.mixing import Mixing
from adaptmt.storage.files import read_json, write_json

GATE, GATE_REPORT = "gate.safetensors", "report.json"


@dataclass(frozen=True, eq=False)
class GateFit(Step):
    """A datastore with its gate."""

    kind = "datastore"

    system: System
    index: Index
    dev: Bitext | None
    gate: GateSettings

    @property
    def version(self) -> int:
        return 2

    def fits(self, root: Path) -> bool:
        return self.index.counts_as(self.folder(root), root)

    def parts(self, root: Path) -> list[Part]:
        engine, datastore = self.system.engine(root), self.index.datastore(root)
        work = partial(_write_gate, engine, datastore, list(self.dev or ()), self.gate)
        return [Part(self.folder(root) / "gate", work)]

    def finish(self, root: Path, parts: list[Part]) -> dict[str, Any]:
        datastore = replace(self.index.datastore(root), gate=parts[0].target / GATE)
        datastore.save(self.folder(root))
        return {"keys": datastore.size} | read_json(parts[0].target / GATE_REPORT)


def _write_gate(
    engine: Engine, datastore: Datastore, dev: list[Pair], settings: GateSettings, folder: Path
) -> None:
    gate, report = fit_gate(engine.translator, retriever_of(datastore), dev, settings)
    write_json(folder / GATE_REPORT, report)
    gate.save(folder / GATE)


@dataclass(frozen=True, eq=False)
class Screening(Step):
    """The settings of tau and lambda that are worth decoding."""

    kind = "screening"

    system: System
    index: Index
    dev: Bitext
    settings: FitSettings

    def candidates(self, root: Path) -> list[Mixing]:
        if fixed := self._fixed:
            return [fixed]
        return [Mixing.from_json(each) for each in read_json(self.folder(root) / "candidates.json")]

    @property
    def _fixed(self) -> Mixing | None:
        k, tau, lambda_ = self.settings.k, self.settings.tau, self.settings.lambda_
        return None if tau is None or lambda_ is None else Mixing(k, tau, lambda_)

    def parts(self, root: Path) -> list[Part]:
        if self._fixed:
            return []
        engine, datastore = self.system.engine(root), self.index.datastore(root)
        work = partial(_write_candidates, engine, datastore, list(self.dev), self.settings)
        return [Part(self.folder(root) / "candidates.json", work, len(self.dev))]


def _write_candidates(
    engine: Engine, datastore: Datastore, dev: list[Pair], settings: FitSettings, path: Path
) -> None:
    candidates = screen(engine.translator, retriever_of(datastore), dev, settings)
    write_json(path, [each.to_json() for each in candidates])


@dataclass(frozen=True, eq=False)
class GridScreening(Step):
    """How promising each of a sweep's settings is, from one retrieval."""

    kind = "grid"

    system: System
    index: Index
    dev: Bitext
    grid: tuple[FitSettings, ...]

    def promise(self, root: Path) -> list[Promise]:
        return [Promise(*each) for each in read_json(self.folder(root) / "promise.json")]

    def parts(self, root: Path) -> list[Part]:
        engine, datastore = self.system.engine(root), self.index.datastore(root)
        work = partial(_write_promise, engine, datastore, list(self.dev), self.grid)
        return [Part(self.folder(root) / "promise.json", work, len(self.dev))]


def _write_promise(
    engine: Engine, datastore: Datastore, dev: list[Pair], grid: Sequence[FitSettings], path: Path
) -> None:
    write_json(path, promise(engine.translator, retriever_of(datastore), dev, grid))


@dataclass(frozen=True, eq=False)
class Fit(Step):
    """A datastore with the candidate that gives the best dev BLEU.

    Unless lambda was fixed, no retrieval is a candidate too, and it wins a tie.
    """

    kind = "datastore"

    index: Index  # the screened one, or that with held-out pairs put back
    screening: Screening
    unaided: Score | None  # dev without retrieval

    @property
    def version(self) -> int:
        return 2 if any(each.are_real for each in self.index.keys) else 1

    def fits(self, root: Path) -> bool:
        return self.index.counts_as(self.folder(root), root)

    def parts(self, root: Path) -> list[Part]:
        screening, parts = self.screening, []
        engine, datastore = screening.system.engine(root), screening.index.datastore(root)
        for mixing, folder in self._trials(root).items():
            trial = replace(engine, datastore=replace(datastore, mixing=mixing))
            parts += translating_parts(trial.write_translations, screening.dev.sources, folder)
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
