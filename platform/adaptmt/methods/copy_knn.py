"""`copy-knn` builds each domain's datastore from target text, with each line as its own source."""

from dataclasses import replace

from adaptmt.errors import require
from adaptmt.methods.shared.domain_text import DomainText
from adaptmt.methods.shared.indexing import Keys
from adaptmt.methods.shared.retrieving import RetrievalMethod, with_datastore
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.methods.shared.system import System, Weights


class CopyKnn(RetrievalMethod):
    name = "copy-knn"

    def encoder(self, system: System) -> Weights:
        """Return the model that makes the keys."""
        return system.weights

    def rounds(self, system: System, text: DomainText, label: str) -> Rounds:
        encoding = replace(system, weights=self.encoder(system))
        require(
            text.dev is not None,
            f"{text.domain.location} needs dev files: copies cannot show how far to trust a "
            "datastore.",
        )
        targets = text.targets
        keys = Keys(encoding, targets, targets, label=label)
        return Rounds([with_datastore(system, (keys,), text.dev, text.weighing, label)])
