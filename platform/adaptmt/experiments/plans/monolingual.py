"""Datastores from monolingual text: the systems of the Iter-kNNMT paper."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from adaptmt.data.domain import Domain
from adaptmt.data.layout import UNLABELLED
from adaptmt.data.text import Bitext, Text
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.knn_settings import MAX_ROUNDS, KnnSettings
from adaptmt.experiments.plans.retrieval import Weighing, score_of, usable, with_store
from adaptmt.experiments.plans.rounds import Rounds
from adaptmt.experiments.steps.retrieval import Keys
from adaptmt.experiments.system import Pretrained, System, Weights


@dataclass(frozen=True)
class Material:
    """The text that a domain lends to the kNN methods."""

    domain: Domain
    knn: KnnSettings
    seed: int

    @property
    def dev(self) -> Bitext | None:
        return (self.domain.dev or None) if self.domain.has_references("dev") else None

    @property
    def weighing(self) -> Weighing:
        return self.knn.weighing(self.domain.title)

    @property
    def pairs(self) -> Bitext:
        """The same targets as the other methods have, with their true sources."""
        return self._halves()[1]

    @property
    def targets(self) -> Text:
        if not self.domain.has_monolingual:
            return self.pairs.targets
        return self._part(self.domain.monolingual)

    @property
    def sources(self) -> Text:
        if not self.domain.has_monolingual:
            return self._halves()[0].sources
        require(
            self.has_sources,
            f"{self.domain.files.path(UNLABELLED, 0)}: no such file. Rounds after the "
            "first need text in both languages.",
        )
        return self._part(self.domain.pool)

    @property
    def has_sources(self) -> bool:
        return self.domain.has(UNLABELLED) or self.domain.has("train")

    def _halves(self) -> tuple[Bitext, Bitext]:
        """One lends its sources and the other its targets, so no pair is left aligned."""
        train = self.domain.verbatim_train
        if self.knn.data == "half":
            require(len(train) > 1, f"{self.domain.location}: one training pair cannot be halved.")
            first, second = train.split(len(train) // 2, self.seed)
        else:
            first = second = train.split(0, self.seed)[1] if self.knn.share < 1 else train
        return first.head(self._size(len(first))), second.head(self._size(len(second)))

    def _part(self, text: Text) -> Text:
        return text.sample(self._size(len(text)), self.seed)

    def _size(self, whole: int) -> int:
        return max(1, round(self.knn.share * whole))


def find_reverse(model: str, directions: Sequence[tuple[str, str]], option: str) -> Pretrained:
    try:
        return Pretrained.find(model, *directions)
    except AdaptmtError as error:
        raise AdaptmtError(f"back-translation needs a {option}, and {error}") from None


def copied(system: System, encoder: Weights, material: Material, label: str) -> System:
    """Each target is its own source, and `encoder` makes the keys."""
    require(
        material.dev is not None,
        f"{material.domain.location} needs dev files: copies cannot show how far to trust a store.",
    )
    targets = material.targets
    keys = Keys(replace(system, weights=encoder), targets, targets, label=label)
    return with_store(system, (keys,), material.dev, material.weighing, label)


def iterated(forward: System, reverse: Weights, material: Material, count: int) -> Rounds:
    """The forward system after each round. The first round is plain back-translation."""
    knn, name, dev = material.knn, material.domain.name, material.dev
    in_bulk = replace(forward.decode, beam=knn.beam or forward.decode.beam)
    backward = replace(forward, weights=reverse, src=forward.tgt, tgt=forward.src, decode=in_bulk)
    there = _Direction(forward, material.targets, dev, material)
    if not knn.refine:
        sampling = replace(backward, decode=replace(in_bulk, sample=True))
        for seed in range(material.seed * MAX_ROUNDS, material.seed * MAX_ROUNDS + count):
            there.grow(replace(sampling, seed=seed))
        return Rounds(there.finals[-1:])
    systems = [there.grow(backward)]
    if count > 1:
        back = _Direction(backward, material.sources, dev and dev.reversed(), material)
        while len(systems) < count:
            systems.append(there.grow(back.grow(replace(systems[-1], decode=in_bulk))))
    if dev is None or knn.patience is None or count == 1:
        return Rounds(there.finals)
    dev = usable(dev, material.weighing)
    checks = [score_of(x, dev, f"{name} dev, round {n}") for n, x in enumerate(systems, 1)]
    return Rounds(there.finals, checks, knn.patience)


@dataclass
class _Direction:
    system: System
    targets: Text  # the monolingual text that its store is made of
    dev: Bitext | None
    material: Material
    keys: tuple[Keys, ...] = ()
    finals: list[System] = field(default_factory=list)  # each round's, as the job weighs it

    def grow(self, reverse: System) -> System:
        """Add the reverse system's back-translations to the store, and return the new system."""
        knn, domain, system = self.material.knn, self.material.domain, self.system
        label = f"{domain.name} {system.src}-{system.tgt} round {len(self.finals) + 1}"
        earlier = self.keys if knn.accumulate else ()
        self.keys = (*earlier, Keys(system, reverse, self.targets, earlier, label=label))
        self.finals.append(with_store(system, self.keys, self.dev, self.material.weighing, label))
        weighing = knn.weighing_in_rounds(domain.title)
        return with_store(system, self.keys, self.dev, weighing, label)
