"""SCD as its paper has it, in transformers: a batch from each old domain, and two live teachers."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from adaptmt.decoding.precision import compute_dtype
from adaptmt.methods.scd import ScdSettings
from adaptmt.models.batch import Example
from adaptmt.training.batches import Batches
from adaptmt.training.settings import TrainSettings
from peers.padded import IGNORED, final_states, forced_inputs


class Recipe:
    def __init__(self, student: Any, new_domain: Any, settings: TrainSettings) -> None:
        """Both models are in fp32 and on their device. Dropout is off."""
        self.student, self._settings, self._scd = student.eval(), settings, ScdSettings(beta=0.5)
        self._dtype = compute_dtype(settings.precision, student.device)
        self._teacher, self._new_domain = (
            each.to(self._dtype).requires_grad_(False).eval()
            for each in (copy.deepcopy(student), new_domain)
        )
        self._optimizer = torch.optim.Adam(
            student.parameters(), betas=settings.adam_betas, fused=True
        )

    def train(
        self, new: Sequence[Example], old: Sequence[Sequence[Example]], old_share: float = 1.0
    ) -> None:
        """Each batch is backpropagated alone, which needs the least memory.

        `old_share` is the size of an old domain's batch, over that of the new domain's.
        """
        settings = self._settings
        for_old = replace(settings, batch_tokens=round(old_share * settings.batch_tokens))
        sources = [(self._cross_entropy, Batches(new, settings, 0))]
        sources += [(self._old_domain, Batches(each, for_old, 0)) for each in old]
        for step in range(settings.steps):
            for loss_of, batches in sources:
                drawn = batches.draw(step)
                tokens = [sum(len(example.target) for example in each) for each in drawn]
                for batch, count in zip(drawn, tokens, strict=True):
                    loss = loss_of(*forced_inputs(self.student, batch))
                    (loss * count / sum(tokens)).backward()
            torch.nn.utils.clip_grad_norm_(self.student.parameters(), settings.max_gradient_norm)
            self._optimizer.param_groups[0]["lr"] = settings.rate_at(step)
            self._optimizer.step()
            self._optimizer.zero_grad()

    def _cross_entropy(self, inputs: dict[str, Any], labels: Tensor) -> Tensor:
        logits, _ = self._outputs(self.student, inputs)
        smoothing = self._settings.label_smoothing
        return functional.cross_entropy(
            logits.flatten(0, 1).float(), labels.flatten(), label_smoothing=smoothing
        )

    def _old_domain(self, inputs: dict[str, Any], labels: Tensor) -> Tensor:
        real = labels != IGNORED
        logits, states = self._outputs(self.student, inputs)
        soft, taught = self._outputs(self._teacher, inputs)
        distillation = functional.cross_entropy(
            logits[real].float(), soft[real].float().softmax(-1)
        )
        anchors, positives, negatives = (
            functional.normalize((each.float() * real[..., None]).sum(1))
            for each in (states, taught, final_states(self._new_domain, inputs))
        )
        alike = torch.cat([(anchors * positives).sum(1, keepdim=True), anchors @ negatives.T], 1)
        contrastive = -(alike / self._scd.temperature).log_softmax(1)[:, 0].mean()
        return self._scd.alpha * distillation + self._scd.beta * contrastive

    def _outputs(self, model: Any, inputs: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """Logits and final decoder states."""
        seen: list[Any] = []
        with (
            model.get_decoder().register_forward_hook(lambda *call: seen.append(call[2])),
            torch.autocast(model.device.type, self._dtype, self._dtype != torch.float32),
        ):
            return model(**inputs).logits, seen[0].last_hidden_state
