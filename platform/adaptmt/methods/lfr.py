"""`lfr` searches for a region of low forgetting risk, and then trains only inside it."""

from dataclasses import dataclass, replace
from functools import partial

from torch import nn

from adaptmt.errors import require, require_not_negative, require_positive
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective, examples_of
from adaptmt.methods.shared.training import Position, Samples, SequentialMethod, corpora_of
from adaptmt.models.model import Model
from adaptmt.models.network import Network
from adaptmt.models.source import ModelSource
from adaptmt.training.drift import Drift
from adaptmt.training.fsdp import local, own_part
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective, Supervised
from adaptmt.workflow.artifacts import ArtifactStore

OLD_PAIRS = 500  # of each old domain's dev, from which a stage takes those that it checks
STEPS = 150  # of the search, if the job gives no number


@dataclass(frozen=True)
class LfrSettings:
    """These set up the search. Where they are None, it follows the `train` section."""

    steps: int | None = None
    learning_rate: float | None = None
    weight: float = 1.0  # of the reward for moving
    dropout: float = 0.1

    def __post_init__(self) -> None:
        require_positive(self, "steps", "learning_rate")
        require_not_negative(self, "weight")
        # Without it the student equals its teacher, and every gradient is zero.
        require(0 < self.dropout < 1, "dropout must be above 0 and below 1")


class Lfr(SequentialMethod):
    name = "lfr"
    sections = (("lfr", LfrSettings),)
    uses_dev = True

    def own_stage(self, at: Position) -> Stage | None:
        if not at.old:
            return None
        own, train = self.job.section(LfrSettings), self.job.train
        steps, rate = own.steps or train.steps or STEPS, own.learning_rate or train.learning_rate
        train = replace(train, steps=steps, epochs=None, learning_rate=rate, dropout=own.dropout)
        domains = self.domains.flat(at.old)
        dev = corpora_of(domains, [each.dev for each in domains])
        search = self.stage_on(
            LfrSearch,
            at.teacher.weights,
            dev,
            self.defaults.resolve(train, dev, self.job.lora.rank),
            weight=own.weight,
            label=f"lfr after {' > '.join(at.old)}",
        )
        return self.next_stage(LfrStage, at, search=search)


@dataclass(frozen=True, eq=False, kw_only=True)
class LfrSearch(Stage):
    """It trains on the old domains' dev pairs. Its model is only the far corner of a region."""

    kind = "search"
    method = Lfr.name

    weight: float

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return partial(search_objective, weight=self.weight)


@dataclass(frozen=True, eq=False, kw_only=True)
class LfrStage(Stage):
    method = Lfr.name

    search: LfrSearch

    def objective(self, store: ArtifactStore) -> MakeObjective:
        old = tuple((x._replace(pairs=x.pairs.head(OLD_PAIRS)),) for x in self.search.corpora)
        return partial(objective, corner=self.search.source(store), old=old)


def search_objective(student: Student, weight: float) -> Objective:
    """Move the weights as far as they go while the outputs on old data stay the same."""
    network = student.model.network
    teacher = student.frozen(network).train()
    teacher.set_dropout(student.batches.settings.dropout or 0.0)
    _freeze_embeddings_and_norms(network)
    count = sum(each.numel() for each in network.trained.values())
    steady = Supervised(student.batches, teacher, learns_targets=False)
    return Objective([steady, Drift(network, -weight / count)])


def objective(student: Student, corner: ModelSource, old: Samples = ()) -> Objective:
    """Keep every weight between where it stands now and its value in `corner`."""
    network, tokenizer, bounds = student.model.network, student.model.tokenizer, {}
    _freeze_embeddings_and_norms(network)  # the search gave them no room
    far = Model(corner, tokenizer.src, tokenizer.tgt, student.batches.settings.lora_rank).network
    for name, weight in network.trained.items():
        here, there = weight.detach(), far.get_parameter(name).detach().to(weight.device)
        bounds[name] = [here.minimum(there), here.maximum(there)]

    def clamp() -> None:
        for name, weight in network.trained.items():
            bounds[name] = [own_part(each, weight) for each in bounds[name]]
            local(weight).detach().clamp_(*bounds[name])

    old_dev = student.old_dev([examples_of(each, tokenizer) for each in old])
    return Objective([Supervised(student.batches)], clamp, old_dev=old_dev)


def _freeze_embeddings_and_norms(network: Network) -> None:
    layers = (x for block in network.blocks for x in block.modules() if isinstance(x, nn.Linear))
    for each in set(network.parameters()) - {x for layer in layers for x in layer.parameters()}:
        each.requires_grad_(False)
