"""`bt-knn` builds each domain's datastore from back-translations. It is one round of `iter-knn`."""

from adaptmt.methods.iter_knn import iterated
from adaptmt.methods.shared.domain_text import DomainText
from adaptmt.methods.shared.retrieving import RetrievalMethod
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.methods.shared.system import System


class BtKnn(RetrievalMethod):
    name = "bt-knn"

    def rounds(self, system: System, text: DomainText, label: str) -> Rounds:
        return iterated(system, self.reverse(), text, 1)
