"""`replay` mixes a fixed sample of each old domain's training pairs into the new domain's."""

from dataclasses import dataclass
from functools import partial

from adaptmt.errors import require_positive
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective, examples_of
from adaptmt.methods.shared.training import Position, Samples, SequentialMethod
from adaptmt.models.network import Network
from adaptmt.training.batches import OldBatches
from adaptmt.training.student import Student
from adaptmt.training.terms import Loss, Objective, Supervised, Term, cross_entropies, weighted_sum
from adaptmt.workflow.artifacts import ArtifactStore


@dataclass(frozen=True)
class ReplaySettings:
    sentences: int = 2000  # pairs of each old domain
    ratio: float = 1.0  # old-domain tokens in a batch, over train.batch_tokens

    def __post_init__(self) -> None:
        require_positive(self, "sentences", "ratio")


class Replay(SequentialMethod):
    name = "replay"
    sections = (("replay", ReplaySettings),)
    uses_dev = False

    def own_stage(self, at: Position) -> Stage | None:
        own = self.job.section(ReplaySettings)
        old = {name: self.sample(name, "train", own.sentences) for name in at.old}
        if not (kept := tuple(old.values())):
            return None
        return self.next_stage(ReplayStage, at, old_pairs=old, kept=kept, ratio=own.ratio)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplayStage(Stage):
    method = Replay.name

    kept: Samples
    ratio: float

    def objective(self, store: ArtifactStore) -> MakeObjective:
        return partial(objective, kept=self.cleaned_samples(self.kept, store), ratio=self.ratio)


def objective(student: Student, kept: Samples, ratio: float) -> Objective:
    domains = [examples_of(each, student.model.tokenizer) for each in kept]
    if not domains:
        return student.fine_tuning()
    terms: list[Term] = [Supervised(student.batches), Replayed(student.old_batches(domains, ratio))]
    return Objective(terms, old_dev=student.old_dev(domains))


@dataclass
class Replayed:
    """The cross-entropy on old pairs, weighted so that their tokens count as much as new ones."""

    batches: OldBatches

    def __call__(self, network: Network, step: int, batch: int) -> dict[str, Loss]:
        old, batches = self.batches.batch(step, batch), self.batches
        logits = network.head(network(old.examples))
        by_token = cross_entropies(logits, old.examples, batches.settings.label_smoothing)
        mean = weighted_sum(by_token, old.token_weights) / len(batches.domains)
        return {"replay": Loss(mean, batches.ratio)}
