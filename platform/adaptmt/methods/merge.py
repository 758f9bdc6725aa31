"""`merge` adds a share of what each `single` model has learnt to the pretrained weights.

This is task arithmetic (Ilharco et al., 2023), with a coefficient for each domain. The coefficients
minimise the mean over the domains of their dev cross-entropy.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from adaptmt.decoding.precision import default_device
from adaptmt.errors import require_positive
from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.engine import forget_loaded
from adaptmt.methods.shared.stage import MODEL, ModelStep, Stage
from adaptmt.methods.shared.stage_training import examples_of
from adaptmt.methods.shared.system import Weights
from adaptmt.methods.shared.training import AllDomainsMethod, Samples
from adaptmt.models.lora import Factors
from adaptmt.models.model import Model
from adaptmt.models.network import Network
from adaptmt.models.source import ModelSource
from adaptmt.training.batches import OldBatches
from adaptmt.training.settings import TrainSettings
from adaptmt.training.terms import cross_entropies, weighted_sum
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.task import Task

FIRST_RATE = 0.1  # of Adam on the coefficients. It falls linearly to nothing
BATCHES = TrainSettings(batch_tokens=600, batches_per_step=2)

Change = list[Tensor]  # of each of a network's trained parameters


@dataclass(frozen=True)
class MergeSettings:
    sentences: int = 200  # dev pairs of each domain
    steps: int = 30

    def __post_init__(self) -> None:
        require_positive(self, "sentences", "steps")


class Merge(AllDomainsMethod):
    name = "merge"
    sections = (("merge", MergeSettings),)
    uses_dev = True

    def model_for(self, names: Order) -> Weights:
        own, base = self.job.section(MergeSettings), self.pretrained.weights
        names = tuple(sorted(names))
        singles = tuple(self.stage(Stage, base, (name,)) for name in names)
        dev = tuple(self.sample(name, "dev", own.sentences) for name in names)
        label = f"{self.title} {' + '.join(names)}"
        return Merged(base, singles, dev, own.steps, self.job.seed, label=label)


@dataclass(frozen=True, eq=False)
class Merged(ModelStep):
    kind = "merged"

    base: Weights
    singles: tuple[Stage, ...]
    dev: Samples
    steps: int
    seed: int

    @property
    def origin(self) -> str:
        return self.base.origin

    @property
    def lora(self) -> tuple[Weights, int] | None:
        rank = self.singles[0].train.lora_rank
        return (self.base, rank * len(self.singles)) if rank else None

    def tasks(self, store: ArtifactStore) -> list[Task]:
        base, *singles = (each.source(store) for each in (self.base, *self.singles))
        rank = self.singles[0].train.lora_rank
        return [Task(partial(_write, base, singles, rank, self.dev, self.steps, self.seed), MODEL)]


def _write(
    base: ModelSource,
    singles: Sequence[ModelSource],
    lora_rank: int | None,
    dev: Samples,
    steps: int,
    seed: int,
    target: Path,
) -> dict[str, Any]:
    forget_loaded()
    direction = dev[0][0].src, dev[0][0].tgt
    model, loaded = (
        Model(base, *direction, lora_rank),
        (Model(x, *direction, lora_rank) for x in singles),
    )
    if lora_rank:
        changes = _side_by_side(model, [each.lora for each in loaded])
    else:
        changes = [_change(_weights(model), _weights(each)) for each in loaded]
    batches = OldBatches([examples_of(each, model.tokenizer) for each in dev], 1.0, BATCHES, seed)
    coefficients = merge_into(model.network.to(default_device()), changes, batches, steps)
    model.save(target)
    return {"coefficients": coefficients}


def _weights(model: Model) -> list[Tensor]:
    return [each.detach() for each in model.network.trained.values()]


def _change(before: Sequence[Tensor], after: Sequence[Tensor]) -> Change:
    return [y - x for x, y in zip(before, after, strict=True)]


def _side_by_side(model: Model, adapters: Sequence[Mapping[str, Factors]]) -> list[Change]:
    """Give the model one adapter with the rows of all. Each change is then to `up` alone."""
    everything = [model.lora, *adapters] if model.source.base else adapters

    def only(chosen: Mapping[str, Factors] | None) -> list[Tensor]:
        joined = {}
        for name in everything[0]:
            ups = [each[name].up.detach() * (each is chosen) for each in everything]
            down = torch.cat([each[name].down.detach() for each in everything])
            joined[name] = Factors(down, torch.cat(ups, 1))
        model.set_lora(joined)
        return _weights(model)

    afterwards = [only(each) for each in adapters]
    start = only(everything[0] if model.source.base else None)
    return [_change(start, each) for each in afterwards]


def merge_into(
    network: Network, changes: Sequence[Change], batches: OldBatches, steps: int
) -> list[float]:
    """Add the changes to the network, and return the coefficient that each got.

    They stay on the CPU, so a GPU needs room for one model and its gradient alone.
    """
    coefficients, applied = torch.full((len(changes),), 1 / len(changes)), torch.zeros(len(changes))
    optimizer = torch.optim.Adam([coefficients])
    for step in range(steps + 1):
        for change, more in zip(changes, (coefficients - applied).tolist(), strict=True):
            for weight, each in zip(network.trained.values(), change, strict=True):
                weight.detach().add_(each.to(weight.device), alpha=more)
        applied = coefficients.clone()
        if step < steps:
            coefficients.grad = _gradient(network, changes, batches, step)
            optimizer.param_groups[0]["lr"] = FIRST_RATE * (1 - step / steps)
            optimizer.step()
    return applied.tolist()


def _gradient(
    network: Network, changes: Sequence[Change], batches: OldBatches, step: int
) -> Tensor:
    """By the chain rule, a coefficient's gradient is the weights' gradient along its change."""
    network.zero_grad()
    for number in range(batches.settings.batches_per_step):
        batch = batches.batch(step, number)
        by_token = cross_entropies(network.head(network(batch.examples)), batch.examples)
        weighted_sum(by_token, batch.token_weights).backward()
    found = [
        (n, x.grad.cpu()) for n, x in enumerate(network.trained.values()) if x.grad is not None
    ]
    return torch.stack(
        [torch.stack([(x * each[n]).sum() for n, x in found]).sum() for each in changes]
    )
