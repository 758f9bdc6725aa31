"""`uda-knn` is `copy-knn` with encoder adapters, which make a copy's keys like a real source's."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from adaptmt.data.text import Corpus
from adaptmt.errors import AdaptmtError, require_positive
from adaptmt.methods.copy_knn import CopyKnn
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective
from adaptmt.methods.shared.system import System, Weights
from adaptmt.models.network import Network
from adaptmt.training.dataset import Dataset
from adaptmt.training.student import Student
from adaptmt.training.terms import Loss, Objective
from adaptmt.workflow.artifacts import ArtifactStore


@dataclass(frozen=True)
class UdaSettings:
    """These set up the adapters. The rest follows the `train` section."""

    size: int = 256
    steps: int = 300
    learning_rate: float = 3e-3

    def __post_init__(self) -> None:
        require_positive(self, "size", "steps", "learning_rate")


class UdaKnn(CopyKnn):
    name = "uda-knn"
    sections = (*CopyKnn.sections, ("uda", UdaSettings))

    def encoder(self, system: System) -> Weights:
        general, own, direction = (
            self.domains.general,
            self.job.section(UdaSettings),
            (system.src, system.tgt),
        )
        if general is None:
            raise AdaptmtError("uda-knn trains on general pairs: set `general` to their folder.")
        corpora = (Corpus(*direction, general.turned(*direction).train),)
        train = replace(self.job.train, epochs=None, steps=own.steps, dropout=0.0)
        return UdaStage(
            parent=system.weights,
            corpora=corpora,
            temperature=1.0,
            train=self.defaults.resolve(replace(train, learning_rate=own.learning_rate), corpora),
            seed=0,  # so that all partitions share it
            size=own.size,
            label=f"uda-knn adapters {system.src}-{system.tgt}",
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class UdaStage(Stage):
    method = UdaKnn.name

    size: int

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return partial(objective, size=self.size)


def objective(student: Student, size: int) -> Objective:
    dataset, teacher = (
        cast(Dataset, student.batches.examples),
        student.frozen(student.model.network),
    )
    student.train_only_adapters(size, encoder_only=True)
    copies, most = dataset.targets_as_sources(), student.model.tokenizer.max_source_tokens

    def squared_error(network: Network, step: int, batch: int) -> dict[str, Loss]:
        """Decoder states from a copy of the target should be those from its source."""
        batches = student.batches.draw(step)
        tokens = sum(len(example.target) for each in batches for example in each)
        places = map(dataset.place_of, student.batches.indexes(step)[batch])
        copied = [
            example._replace(source=copies[corpus][line][:most])
            for example, (corpus, line) in zip(batches[batch], places, strict=True)
        ]
        errors = network(copied).float() - teacher(batches[batch]).float()
        return {"squared_error": Loss(errors.square().sum() / tokens)}

    return Objective([squared_error])
