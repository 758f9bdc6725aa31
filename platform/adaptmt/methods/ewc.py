"""`ewc` penalises moving each weight by its Fisher information on the old domains' dev pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from adaptmt.decoding.precision import Precision, compute_dtype, default_device
from adaptmt.errors import require_positive
from adaptmt.methods.shared.engine import forget_loaded
from adaptmt.methods.shared.footprint import Footprint
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.stage_training import MakeObjective, examples_of
from adaptmt.methods.shared.system import Weights, float_precision
from adaptmt.methods.shared.training import Position, Samples, SequentialMethod
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.models.network import Network
from adaptmt.models.source import ModelSource
from adaptmt.storage.location import Location
from adaptmt.training.drift import ByName, Drift
from adaptmt.training.student import Student
from adaptmt.training.terms import Objective, Supervised, cross_entropies
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step
from adaptmt.workflow.task import Task

IMPORTANCE = "importance.safetensors"


@dataclass(frozen=True)
class EwcSettings:
    weight: float = 0.01
    sentences: int = 200  # dev pairs of each old domain, at a backward pass each

    def __post_init__(self) -> None:
        require_positive(self, "weight", "sentences")


class Ewc(SequentialMethod):
    name = "ewc"
    sections = (("ewc", EwcSettings),)
    uses_dev = True

    def own_stage(self, at: Position) -> Stage | None:
        if not at.old:
            return None
        own = self.job.section(EwcSettings)
        samples = tuple(self.sample(name, "dev", own.sentences) for name in at.old)
        label, precision = f"ewc after {' > '.join(at.old)}", self.job.train.precision
        rank = self.job.lora.rank
        lora = (rank, self.job.seed) if rank else None
        importance = Importance(at.teacher.weights, samples, precision, lora, label=label)
        return self.next_stage(EwcStage, at, weight=own.weight, importance=importance)


@dataclass(frozen=True, eq=False)
class Importance(Step):
    """The Fisher information, summed over the old domains."""

    kind = "importance"

    weights: Weights
    domains: Samples
    precision: Precision
    lora: tuple[int, int] | None = None  # the rank, and the seed of any new factors

    def tasks(self, store: ArtifactStore) -> list[Task]:
        source, precision = self.weights.source(store), float_precision(self.precision, store)
        work = partial(_write_importance, source, self.domains, precision, self.lora or (None, 0))
        return [Task(work, IMPORTANCE)]

    def estimated_bytes(self, footprint: Footprint) -> float:
        return 2 * footprint.trained_weights(self.lora[0] if self.lora else None)


@dataclass(frozen=True, eq=False, kw_only=True)
class EwcStage(Stage):
    method = Ewc.name

    weight: float
    importance: Importance

    def objective(self, store: ArtifactStore) -> MakeObjective:
        file = store.location(self.importance) / IMPORTANCE
        return partial(objective, weight=self.weight, importance=file, old=self.importance.domains)


def objective(
    student: Student, weight: float, importance: Location, old: Samples = ()
) -> Objective:
    network = student.model.network
    drift = Drift(network, weight, load_file(importance.fetch()))
    old_dev = student.old_dev([examples_of(each, student.model.tokenizer) for each in old])
    return Objective([Supervised(student.batches), drift], old_dev=old_dev)


def fisher(network: Network, examples: Sequence[Example], dtype: torch.dtype) -> ByName:
    """Return the diagonal of the empirical Fisher information, scaled to a mean of 1.

    Unscaled, its size follows the model and the sentences' length, and so would `ewc.weight`.
    """
    weights, device = network.trained, network.device
    squares = [torch.zeros_like(each) for each in weights.values()]
    for example in examples:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = network.head(network([example]))
            loss = cross_entropies(logits, [example])
        gradients = torch.autograd.grad(loss.sum(), list(weights.values()))
        for square, gradient in zip(squares, gradients, strict=True):
            square.addcmul_(gradient, gradient)
    mean = sum(each.sum() for each in squares) / sum(each.numel() for each in squares)
    return {name: each.div_(mean) for name, each in zip(weights, squares, strict=True)}


def _write_importance(
    source: ModelSource,
    domains: Samples,
    precision: Precision,
    lora: tuple[int | None, int],
    target: Path,
) -> None:
    forget_loaded()
    model, device = Model(source, domains[0][0].src, domains[0][0].tgt, *lora), default_device()
    network, total = model.network.to(device), dict[str, Tensor]()
    for corpora in domains:
        examples = examples_of(corpora, model.tokenizer)
        for name, each in fisher(network, examples, compute_dtype(precision, device)).items():
            total[name] = each + total.get(name, 0)
    save_file({name: each.bfloat16() for name, each in total.items()}, target)
