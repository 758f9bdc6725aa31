"""`parallel-knn` builds each domain's datastore from real pairs."""

from adaptmt.data.text import Bitext
from adaptmt.errors import require
from adaptmt.methods.shared.domain_text import DomainText
from adaptmt.methods.shared.indexing import Index, Keys
from adaptmt.methods.shared.retrieving import RetrievalMethod, with_datastore, with_fixed_lambda
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.methods.shared.system import System
from adaptmt.retrieval.gate_fitting import GateSettings

HELD_OUT_SHARE = 0.1


class ParallelKnn(RetrievalMethod):
    name = "parallel-knn"
    needs_pairs = True

    def rounds(self, system: System, text: DomainText, label: str) -> Rounds:
        return Rounds([with_pairs(system, text, label)])


def with_pairs(system: System, text: DomainText, label: str) -> System:
    """Without a dev set, a fixed lambda is fitted on some pairs, which are then put back."""
    pairs, dev, weighing = text.pairs, text.dev, text.weighing

    def keys(some: Bitext) -> Keys:
        return Keys(system, some.sources, some.targets, label=label)

    if dev is not None or isinstance(weighing, GateSettings):
        return with_datastore(system, (keys(pairs),), dev, weighing, label)
    require(
        len(pairs) > 1, f"{label}: one pair is too few to fit tau and lambda without dev files."
    )
    size = min(max(round(HELD_OUT_SHARE * len(pairs)), 1), weighing.dev_limit)
    held_out, rest = pairs.split(size, seed=0)
    index = Index((keys(rest),), label=label)
    final = Index((*index.keys, keys(held_out)), label=label)
    return with_fixed_lambda(system, index, final, held_out, weighing, label)
