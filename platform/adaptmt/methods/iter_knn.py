"""`iter-knn` back-translates in rounds, each with the other direction's newest datastore."""

from dataclasses import dataclass, field, replace

from adaptmt.data.text import Bitext, Text
from adaptmt.methods.shared.domain_text import DomainText
from adaptmt.methods.shared.indexing import Keys
from adaptmt.methods.shared.knn_settings import MAX_ROUNDS
from adaptmt.methods.shared.retrieving import RetrievalMethod, usable, with_datastore
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.methods.shared.scoring import Score
from adaptmt.methods.shared.system import System, Weights


class IterKnn(RetrievalMethod):
    name = "iter-knn"

    def rounds(self, system: System, text: DomainText, label: str) -> Rounds:
        return iterated(system, self.reverse(), text, text.knn.rounds)


def iterated(forward: System, reverse: Weights, text: DomainText, count: int) -> Rounds:
    """Return the forward system after each round. The first round is plain back-translation."""
    knn, name, dev = text.knn, text.domain.name, text.dev
    in_bulk = replace(forward.decode, beam=knn.beam or forward.decode.beam)
    backward = replace(forward, weights=reverse, src=forward.tgt, tgt=forward.src, decode=in_bulk)
    there = _Direction(forward, text.targets, dev, text)
    if not knn.refine:
        sampling = replace(backward, decode=replace(in_bulk, sample=True))
        for seed in range(text.seed * MAX_ROUNDS, text.seed * MAX_ROUNDS + count):
            there.grow(replace(sampling, seed=seed))
        return Rounds(there.finals[-1:])
    systems = [there.grow(backward)]
    if count > 1:
        back = _Direction(backward, text.sources, dev and dev.reversed(), text)
        while len(systems) < count:
            systems.append(there.grow(back.grow(replace(systems[-1], decode=in_bulk))))
    if dev is None or knn.patience is None or count == 1:
        return Rounds(there.finals)
    dev = usable(dev, text.weighing)
    checks = [Score.of(x, dev, f"{name} dev, round {n}") for n, x in enumerate(systems, 1)]
    return Rounds(there.finals, checks, knn.patience)


@dataclass
class _Direction:
    system: System
    targets: Text  # the monolingual text that its datastore is made of
    dev: Bitext | None
    text: DomainText
    keys: tuple[Keys, ...] = ()
    finals: list[System] = field(default_factory=list)  # each round's, as the job weighs it

    def grow(self, reverse: System) -> System:
        """Add the reverse system's back-translations, and return the system that has them."""
        knn, domain, system = self.text.knn, self.text.domain, self.system
        label = f"{domain.name} {system.src}-{system.tgt} round {len(self.finals) + 1}"
        earlier = self.keys if knn.accumulate else ()
        self.keys = (*earlier, Keys(system, reverse, self.targets, earlier, label=label))
        self.finals.append(with_datastore(system, self.keys, self.dev, self.text.weighing, label))
        weighing = knn.weighing_in_rounds(domain.title)
        return with_datastore(system, self.keys, self.dev, weighing, label)
