"""Datastores from parallel text, and Iter-kNNMT's rounds from monolingual text."""

from dataclasses import dataclass, replace

from adaptmt.corpus.domain import Domain
from adaptmt.corpus.text import Bitext, Text
from adaptmt.errors import require
from adaptmt.experiments.steps.retrieval import Fit, Index, Keys, Screening
from adaptmt.experiments.steps.translation import Score, Translation
from adaptmt.experiments.system import System
from adaptmt.knn.fitting import FitSettings

HELD_OUT_SHARE = 0.1


def halves(domain: Domain, seed: int) -> tuple[Bitext, Bitext]:
    """The first half lends its sources and the second its targets, so no pair is left aligned."""
    require(len(domain.train) > 1, f"{domain.folder}: one training pair cannot be halved.")
    return domain.train.split(len(domain.train) // 2, seed)


def fit(
    system: System,
    index: Index,
    dev: Bitext,
    settings: FitSettings,
    label: str,
    final: Index | None = None,
) -> Fit:
    """Fit tau and lambda on `index`, for use with `final` if that differs."""
    dev = Bitext.of(pair for pair in dev if all(pair)).head(settings.dev_limit)
    unaided = None
    if settings.lambda_ is None:
        plain = f"{system.src}-{system.tgt} dev without retrieval"
        unaided = Score(Translation(system, dev.sources, label=plain), dev.targets, label=plain)
    screening = Screening(system, index, dev, settings, label=label)
    return Fit(final or index, screening, unaided, label=label)


def parallel_store(
    system: System, pairs: Bitext, dev: Bitext | None, settings: FitSettings, label: str
) -> Fit:
    """Without a dev set, some pairs are held out for fitting and then put back."""

    def keys(some: Bitext) -> Keys:
        return Keys(system, some.sources, some.targets, label=label)

    if dev is not None:
        return fit(system, Index((keys(pairs),), label=label), dev, settings, label)
    require(
        len(pairs) > 1, f"{label}: one pair is too few to fit tau and lambda without dev files."
    )
    size = min(max(round(HELD_OUT_SHARE * len(pairs)), 1), settings.dev_limit)
    held_out, rest = pairs.split(size, seed=0)
    index = Index((keys(rest),), label=label)
    final = Index((*index.keys, keys(held_out)), label=label)
    return fit(system, index, held_out, settings, label, final)


@dataclass
class _Direction:
    system: System
    targets: Text  # the monolingual text that its store is made of
    dev: Bitext
    keys: tuple[Keys, ...] = ()

    def grow(self, reverse: System, settings: FitSettings, name: str) -> System:
        """Add the reverse system's back-translations to the store, and return the new system."""
        label = f"{name} {self.system.src}-{self.system.tgt} round {len(self.keys) + 1}"
        self.keys += (Keys(self.system, reverse, self.targets, self.keys, label=label),)
        store = fit(self.system, Index(self.keys, label=label), self.dev, settings, label)
        return replace(self.system, datastore=store)


def iterated(
    forward: System, backward: System, domain: Domain, settings: FitSettings, rounds: int, seed: int
) -> list[System]:
    """The forward system after each round. The first round is plain back-translation."""
    first, second = halves(domain, seed)
    there = _Direction(forward, second.targets, domain.dev)
    back = _Direction(backward, first.sources, domain.dev.reversed())
    name = domain.name
    systems = [there.grow(backward, settings, name)]
    while len(systems) < rounds:
        systems.append(there.grow(back.grow(systems[-1], settings, name), settings, name))
    return systems
