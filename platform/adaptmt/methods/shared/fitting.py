"""The steps that decide how far to trust a datastore: a gate, or a fixed tau and lambda."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

from adaptmt.data.text import Bitext, Pair
from adaptmt.decoding.translator import Translator
from adaptmt.evaluation.scores import score
from adaptmt.methods.shared.engine import DatastoreReference, Engine
from adaptmt.methods.shared.indexing import INDEXED, Index
from adaptmt.methods.shared.scoring import Score
from adaptmt.methods.shared.system import DatastoreStep, System
from adaptmt.methods.shared.translation import gather, translating_tasks
from adaptmt.retrieval.datastore import MANIFEST, Datastore
from adaptmt.retrieval.gate_fitting import GateSettings, fit_gate
from adaptmt.retrieval.likelihood_search import FitSettings, GridScore, likeliest, score_grid
from adaptmt.retrieval.mixing import Mixing
from adaptmt.retrieval.retriever import Retriever
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

GATE = "gate.safetensors"


@dataclass(frozen=True, eq=False)
class _OnDev(Step):
    """A step that retrieves once along the references of a dev set."""

    system: System
    index: Index
    dev: Bitext | None

    def task(
        self, store: ArtifactStore, work: Callable[..., Any], target: str | None = None
    ) -> Task:
        engine, datastore = self.system.engine(store), self.index.reference(store)
        return Task(partial(_retrieving, work, engine, datastore, list(self.dev or ())), target)


def _retrieving(
    work: Callable[..., Any], engine: Engine, store: DatastoreReference, dev: list[Pair], **kw: Path
) -> Any:
    return work(engine.translator, Retriever(store.open(), engine.translator.device), dev, **kw)


class _Fitted(DatastoreStep):
    """A datastore that adds its way of weighing neighbours to an index."""

    kind = "datastore"

    index: Index

    @property
    def points_into(self) -> tuple[Step, ...]:
        return self.index, *self.index.keys

    def fits(self, store: ArtifactStore) -> bool:
        return store.summary(self)["keys"] == store.summary(self.index)["keys"]

    def save(self, store: ArtifactStore, **weighing: Any) -> dict[str, Any]:
        datastore = Datastore.open(store.file(self.index, f"{INDEXED}/{MANIFEST}").parent)
        replace(datastore, **weighing).save(store.location(self).local)
        return {"keys": datastore.size}


@dataclass(frozen=True, eq=False)
class GateFit(_Fitted, _OnDev):
    gate: GateSettings

    def tasks(self, store: ArtifactStore) -> list[Task]:
        return [self.task(store, partial(_write_gate, settings=self.gate), GATE)]

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        return self.save(store, gate=store.location(self).local / GATE) | results[0]


def _write_gate(
    translator: Translator,
    retriever: Retriever,
    dev: Sequence[Pair],
    settings: GateSettings,
    target: Path,
) -> dict[str, Any]:
    gate, report = fit_gate(translator, retriever, dev, settings)
    gate.save(target)
    return report


@dataclass(frozen=True, eq=False)
class LikelihoodSearch(_OnDev):
    """Finds the settings of tau and lambda that are worth decoding."""

    kind = "likelihood-search"

    dev: Bitext
    settings: FitSettings

    def candidates(self, store: ArtifactStore) -> list[Mixing]:
        if fixed := self._fixed:
            return [fixed]
        return [Mixing.from_json(each) for each in store.summary(self)["candidates"]]

    @property
    def _fixed(self) -> Mixing | None:
        k, tau, lambda_ = self.settings.k, self.settings.tau, self.settings.lambda_
        return None if tau is None or lambda_ is None else Mixing(k, tau, lambda_)

    def tasks(self, store: ArtifactStore) -> list[Task]:
        return [] if self._fixed else [self.task(store, partial(_candidates, self.settings))]


def _candidates(
    settings: FitSettings, translator: Translator, retriever: Retriever, dev: Sequence[Pair]
) -> dict[str, Any]:
    return {"candidates": [x.to_json() for x in likeliest(translator, retriever, dev, settings)]}


@dataclass(frozen=True, eq=False)
class LikelihoodGrid(_OnDev):
    """Scores each of a sweep's settings of retrieval, without decoding."""

    kind = "likelihood-grid"

    grid: tuple[FitSettings, ...]

    def scores(self, store: ArtifactStore) -> list[GridScore]:
        return [GridScore(*each) for each in store.summary(self)["scores"]]

    def tasks(self, store: ArtifactStore) -> list[Task]:
        return [self.task(store, partial(score_grid, grid=self.grid))]

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        return {"scores": results[0]}


@dataclass(frozen=True, eq=False)
class LambdaFit(_Fitted):
    """Takes the candidate that gives the best dev BLEU.

    Unless lambda was fixed, no retrieval is a candidate too, and it wins a tie.
    """

    index: Index  # the searched one, or that with held-out pairs put back
    search: LikelihoodSearch
    unaided: Score | None  # dev without retrieval

    def tasks(self, store: ArtifactStore) -> list[Task]:
        engine, datastore = self.search.system.engine(store), self.search.index.reference(store)
        engines = (
            replace(engine, datastore=replace(datastore, mixing=x)) for x in self._tried(store)
        )
        return [
            x
            for each in engines
            for x in translating_tasks(each.translate, self.search.dev.sources)
        ]

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        dev, first = self.search.dev, self.search.candidates(store)[0]
        bleu: dict[Mixing, float] = {}
        if self.unaided is not None:
            bleu[replace(first, lambda_=0.0)] = store.summary(self.unaided)["bleu"]
            tried = self._tried(store)
            by_candidate = batched(results, len(results) // len(tried), strict=True)
            for mixing, some in zip(tried, by_candidate, strict=True):
                hypotheses = gather(dev.sources, some)
                bleu[mixing] = score(hypotheses, dev.targets.lines, self.search.system.tgt)["bleu"]
        best = max(bleu, key=bleu.__getitem__, default=first)
        trials = [mixing.to_json() | {"dev_bleu": value} for mixing, value in bleu.items()]
        return self.save(store, mixing=best) | best.to_json() | {"trials": trials}

    def _tried(self, store: ArtifactStore) -> list[Mixing]:
        """Return the candidates to decode. A fixed lambda leaves no choice."""
        return [] if self.unaided is None else self.search.candidates(store)
