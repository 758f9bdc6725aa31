"""The model that a stage trains, as a method finds it before the first step.

Until that step the student is its own teacher, and its weights are the ones to stay near. A
checkpoint is loaded only afterwards, so this holds for a resumed stage too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from torch import Tensor, nn

from adaptmt.decoding.precision import compute_dtype
from adaptmt.errors import require
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.models.network import frozen_copy
from adaptmt.training.batches import Batches, OldBatches
from adaptmt.training.dev import DevSet
from adaptmt.training.terms import Objective, Supervised

# Sentences of all the old domains, and of each one, and the most that a domain gives up.
HELD_OUT, MIN_HELD_OUT, HELD_OUT_SHARE = 100, 20, 0.2

# From logits and their sentences' places among the old domains, the loss of each target token.
OldLosses = Callable[[Tensor, list[tuple[int, int]]], Tensor]


@dataclass(frozen=True)
class Student:
    model: Model
    batches: Batches

    def fine_tuning(self) -> Objective:
        return Objective([Supervised(self.batches)])

    def frozen[ModuleT: nn.Module](self, module: ModuleT) -> ModuleT:
        device = self.model.network.device
        return frozen_copy(module, device, compute_dtype(self.batches.settings.precision, device))

    def train_only_adapters(self, size: int, encoder_only: bool = False) -> None:
        model = self.model
        require(not model.has_adapters, f"model {model.source.name} has adapters already.")
        model.network.requires_grad_(False)
        model.add_adapters(size, self.batches.seed, encoder_only)

    def old_batches(self, domains: Sequence[Sequence[Example]], ratio: float) -> OldBatches:
        """Return batches of the old domains, without what `old_dev` holds out."""
        learnt = [each[: self._learnt(each, len(domains))] for each in domains]
        return OldBatches(learnt, ratio, self.batches.settings, self.batches.seed)

    def old_dev(
        self, domains: Sequence[Sequence[Example]], losses: OldLosses | None = None
    ) -> list[DevSet]:
        """Return the last few sentences of each old domain, if the stage stops early."""

        def held_out(domain: int, first: int) -> DevSet:
            def by_token(logits: Tensor, batch: list[int]) -> Tensor:
                return cast(OldLosses, losses)(logits, [(domain, first + each) for each in batch])

            return DevSet(domains[domain][first:], losses and by_token)

        found = (held_out(n, self._learnt(x, len(domains))) for n, x in enumerate(domains))
        return [each for each in found if each.examples]

    def _learnt(self, examples: Sequence[Example], domains: int) -> int:
        held_out = min(int(HELD_OUT_SHARE * len(examples)), max(HELD_OUT // domains, MIN_HELD_OUT))
        return len(examples) - held_out * self.batches.settings.stops_early
