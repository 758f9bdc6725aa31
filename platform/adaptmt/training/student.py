"""The model that a stage trains, as a method finds it before the first step.

Until that step the student is its own teacher, and its weights are the ones to stay near. A
checkpoint is loaded only afterwards, so this holds for a resumed stage too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from adaptmt.decoding.precision import compute_dtype
from adaptmt.errors import require
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.models.network import frozen_copy
from adaptmt.training.batches import Batches, OldBatches
from adaptmt.training.terms import Objective, Supervised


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
        return OldBatches(domains, ratio, self.batches.settings, self.batches.seed)
