"""A distillation buffer holds a domain's source sentences, with soft targets that never change.

A later teacher has drifted a little, and would hand its errors on. The likeliest few tokens stand
for each distribution, so a buffer needs no part of its teacher.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example, by_example
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.training.example_files import ExampleFile, load_examples, save_examples
from adaptmt.training.losses import CHUNK_LOGITS

KEPT_TOKENS = 16
MIN_ROWS = 256  # fewer would spend their time reading the output layer


@dataclass(frozen=True)
class DistillationBuffer:
    examples: list[Example]  # unlabelled sources with the teacher's translations
    # For each example, [target tokens, KEPT_TOKENS].
    likeliest: list[Tensor]
    probabilities: list[Tensor]

    @classmethod
    def prepare(cls, examples: list[Example], teacher: Translator) -> "DistillationBuffer":
        if not examples:
            return cls([], [], [])
        size = teacher.network.head.output.out_features
        rows = max(CHUNK_LOGITS[teacher.device.type] // size, MIN_ROWS)
        best = [
            teacher.log_probs(states.to(teacher.device)).topk(KEPT_TOKENS)
            for states in torch.cat(teacher.states(examples)).split(rows)
        ]
        likeliest = torch.cat([each.indices for each in best]).int().cpu()
        probabilities = torch.cat([each.values for each in best]).exp().cpu()
        return cls(examples, by_example(likeliest, examples), by_example(probabilities, examples))

    def save(self, path: Path) -> None:
        by_token = {"likeliest": self.likeliest, "probabilities": self.probabilities}
        save_examples(path, self.examples, by_token, {})

    @classmethod
    def load(cls, files: Sequence[ExampleFile], tokenizer: Tokenizer) -> "DistillationBuffer":
        """Join the files of a domain's directions into one buffer."""
        examples, tensors = load_examples(files, tokenizer)
        pieces = (
            by_example(tensors.get(name, torch.empty(0)), examples)
            for name in ("likeliest", "probabilities")
        )
        return cls(examples, *pieces)
