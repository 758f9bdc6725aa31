"""From text to a fitted datastore."""

from dataclasses import replace

from adaptmt.data.text import Bitext
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.steps.fitting import Fit, GateFit, Screening
from adaptmt.experiments.steps.retrieval import Index, Keys
from adaptmt.experiments.steps.translation import Score, Translation
from adaptmt.experiments.system import System
from adaptmt.retrieval.gate_fitting import GateSettings
from adaptmt.retrieval.likelihood_search import FitSettings

HELD_OUT_SHARE = 0.1

Weighing = GateSettings | FitSettings  # a gate, or the same lambda for every token


def usable(dev: Bitext, weighing: Weighing) -> Bitext:
    return Bitext.of(pair for pair in dev if all(pair)).head(weighing.dev_limit)


def score_of(system: System, pairs: Bitext, label: str, faithful: bool | None = None) -> Score:
    translation = Translation(system, pairs.sources, faithful, label=label)
    return Score(translation, pairs.targets, label=label)


def with_store(
    system: System, keys: tuple[Keys, ...], dev: Bitext | None, weighing: Weighing, label: str
) -> System:
    """The system, retrieving from these keys."""
    other = None if keys[0].system.weights is system.weights else system
    index = Index(keys, isinstance(weighing, GateSettings) or None, other, label=label)
    dev = None if dev is None else usable(dev, weighing)
    if isinstance(weighing, GateSettings):
        return replace(system, datastore=GateFit(system, index, dev, weighing, label=label))
    if dev is None:
        raise AdaptmtError(f"{label}: without the gate, tau and lambda need dev files.")
    return replace(system, datastore=_fixed(system, index, index, dev, weighing, label))


def with_pairs(
    system: System, pairs: Bitext, dev: Bitext | None, weighing: Weighing, label: str
) -> System:
    """Without a dev set, a fixed lambda is fitted on some pairs, which are then put back."""

    def keys(some: Bitext) -> Keys:
        return Keys(system, some.sources, some.targets, label=label)

    if dev is not None or isinstance(weighing, GateSettings):
        return with_store(system, (keys(pairs),), dev, weighing, label)
    require(
        len(pairs) > 1, f"{label}: one pair is too few to fit tau and lambda without dev files."
    )
    size = min(max(round(HELD_OUT_SHARE * len(pairs)), 1), weighing.dev_limit)
    held_out, rest = pairs.split(size, seed=0)
    index = Index((keys(rest),), label=label)
    final = Index((*index.keys, keys(held_out)), label=label)
    return replace(system, datastore=_fixed(system, index, final, held_out, weighing, label))


def _fixed(
    system: System, index: Index, final: Index, dev: Bitext, settings: FitSettings, label: str
) -> Fit:
    """Fit tau and lambda on `index`, for use with `final`."""
    unaided = None
    if settings.lambda_ is None:
        unaided = score_of(system, dev, f"{system.src}-{system.tgt} dev without retrieval")
    return Fit(final, Screening(system, index, dev, settings, label=label), unaided, label=label)
