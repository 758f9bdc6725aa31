"""The stage of each method: what else names it, and how it sets the method up on a worker."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from adaptmt.experiments.steps.teaching import AnyMemory, Importance, Teaching
from adaptmt.experiments.steps.training import Setup, Stage
from adaptmt.training import methods
from adaptmt.training.settings import ScdSettings

Lessons = tuple[Teaching | tuple[Teaching, ...], ...]  # a tuple for a domain in several directions


@dataclass(frozen=True, eq=False, kw_only=True)
class AdapterStage(Stage):
    adapter_size: int

    def setup(self, root: Path) -> Setup:
        return partial(methods.adapter, size=self.adapter_size)


@dataclass(frozen=True, eq=False, kw_only=True)
class UdaStage(Stage):
    """Trains on general pairs. Its model only makes keys, from copies of target text."""

    encoder_adapter_size: int

    def setup(self, root: Path) -> Setup:
        targets = self.pairs.targets.lines
        return partial(methods.uda, size=self.encoder_adapter_size, targets=targets)


@dataclass(frozen=True, eq=False, kw_only=True)
class L2Stage(Stage):
    l2_weight: float

    def setup(self, root: Path) -> Setup:
        return partial(methods.l2, weight=self.l2_weight)


@dataclass(frozen=True, eq=False, kw_only=True)
class EwcStage(Stage):
    ewc_weight: float
    importance: Importance

    def setup(self, root: Path) -> Setup:
        return partial(methods.ewc, weight=self.ewc_weight, importance=self.importance.path(root))


@dataclass(frozen=True, eq=False, kw_only=True)
class TkdStage(Stage):
    tkd_alpha: float

    def setup(self, root: Path) -> Setup:
        return partial(methods.tkd, alpha=self.tkd_alpha)


@dataclass(frozen=True, eq=False, kw_only=True)
class LfrSearch(Stage):
    """Trains on old domains' pairs. Its model is only the far corner of a region."""

    kind = "search"

    weight: float

    def setup(self, root: Path) -> Setup:
        return partial(methods.lfr_search, weight=self.weight)


@dataclass(frozen=True, eq=False, kw_only=True)
class LfrStage(Stage):
    search: LfrSearch

    def setup(self, root: Path) -> Setup:
        return partial(methods.lfr, searched=self.search.source(root))


@dataclass(frozen=True, eq=False, kw_only=True)
class ScdStage(Stage):
    lessons: Lessons
    scd: ScdSettings

    def setup(self, root: Path) -> Setup:
        domains = [each if isinstance(each, tuple) else (each,) for each in self.lessons]
        files = [[each.stored(root) for each in directions] for directions in domains]
        return partial(methods.scd, files=files, settings=self.scd)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScdPlusStage(Stage):
    memories: tuple[tuple[AnyMemory, ...], ...]  # each old domain's, in its directions
    alpha: float
    replay_ratio: float
    averaged: float

    def setup(self, root: Path) -> Setup:
        return partial(
            methods.scd_plus,
            files=[[each.stored(root) for each in directions] for directions in self.memories],
            alpha=self.alpha,
            replay_ratio=self.replay_ratio,
            averaged=self.averaged,
        )
