"""The text that a domain lends to the kNN methods."""

from dataclasses import dataclass

from adaptmt.data.domain import Domain
from adaptmt.data.layout import UNLABELLED
from adaptmt.data.text import Bitext, Text
from adaptmt.errors import require
from adaptmt.methods.shared.knn_settings import KnnSettings
from adaptmt.retrieval.gate_fitting import GateSettings
from adaptmt.retrieval.likelihood_search import FitSettings

Weighing = GateSettings | FitSettings  # a gate, or the same lambda for every token


@dataclass(frozen=True)
class DomainText:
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
        """One half lends its sources and the other its targets, so no pair is left aligned."""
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
