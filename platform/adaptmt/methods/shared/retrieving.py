"""What the kNN methods have in common: the way from keys to a fitted datastore."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from adaptmt.data.text import Bitext
from adaptmt.errors import AdaptmtError
from adaptmt.methods.method import JobSettings, Method, Schedule, Sections
from adaptmt.methods.shared.domain_text import DomainText, Weighing
from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.fitting import GateFit, LambdaFit, LikelihoodSearch
from adaptmt.methods.shared.indexing import Index, Keys
from adaptmt.methods.shared.knn_settings import KnnSettings
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.methods.shared.scoring import Score
from adaptmt.methods.shared.system import System
from adaptmt.retrieval.gate_fitting import GateSettings
from adaptmt.retrieval.likelihood_search import FitSettings


class RetrievalMethod(Method):
    """It builds a datastore for each domain."""

    sections: ClassVar[Sections] = (("knn", KnnSettings),)
    retrieves = True
    needs_pairs = False

    @classmethod
    def learns_from_dev(cls, job: JobSettings) -> bool:
        return job.section(KnnSettings).is_gated

    @abstractmethod
    def rounds(self, system: System, text: DomainText, label: str) -> Rounds: ...

    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]:
        for domain in self.domains.flat(self.domains.new):
            text = DomainText(domain, self.job.section(KnnSettings), self.job.seed)
            rounds = self.rounds(self.start.turned(domain), text, f"{domain.name} {self.name}")
            systems, may_stop = dict(enumerate(rounds.systems, 1)), bool(rounds.checks)
            yield Schedule((domain.name,), systems, False, rounds=rounds if may_stop else None)


def usable(dev: Bitext, weighing: Weighing) -> Bitext:
    return Bitext.of(pair for pair in dev if all(pair)).head(weighing.dev_limit)


def with_datastore(
    system: System, keys: tuple[Keys, ...], dev: Bitext | None, weighing: Weighing, label: str
) -> System:
    """Return the system, retrieving from these keys."""
    other = None if keys[0].system.weights is system.weights else system
    index = Index(keys, isinstance(weighing, GateSettings), other, label=label)
    dev = None if dev is None else usable(dev, weighing)
    if isinstance(weighing, GateSettings):
        return replace(system, datastore=GateFit(system, index, dev, weighing, label=label))
    if dev is None:
        raise AdaptmtError(f"{label}: without the gate, tau and lambda need dev files.")
    return with_fixed_lambda(system, index, index, dev, weighing, label)


def with_fixed_lambda(
    system: System, index: Index, final: Index, dev: Bitext, settings: FitSettings, label: str
) -> System:
    """Fit tau and lambda on `index`, for use with `final`."""
    unaided = None
    if settings.lambda_ is None:
        unaided = Score.of(system, dev, f"{system.src}-{system.tgt} dev without retrieval")
    search = LikelihoodSearch(system, index, dev, settings, label=label)
    return replace(system, datastore=LambdaFit(final, search, unaided, label=label))
