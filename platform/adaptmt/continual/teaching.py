"""What the frozen teachers have to say about an old domain, worked out once a stage.

The soft targets are kept as the teacher's final decoder states. Its output layer turns those into
exact distributions, which would take hundreds of times the room if stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from adaptmt.corpus.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require
from adaptmt.models.batch import Example

Feature = Literal["mean", "last"]


def sentence_features(states: Sequence[Tensor], feature: Feature) -> Tensor:
    """The paper's H, [sentences, model], from each sentence's final decoder states."""
    return torch.stack([each.mean(0) if feature == "mean" else each[-1] for each in states])


@dataclass(frozen=True)
class Lesson:
    examples: list[Example]  # unlabelled sources with the teacher's translations
    teacher_states: list[Tensor]
    # H under the model that knows the new domain alone; None without the contrastive term.
    negatives: Tensor | None

    @classmethod
    def prepare(
        cls,
        pairs: Sequence[Pair],
        teacher: Translator,
        new_domain_model: Translator | None,
        feature: Feature,
    ) -> "Lesson":
        examples = list(teacher.vocabulary.encode_pairs(pairs).values())
        require(bool(examples), "every dev source of an old domain is too long for the model.")
        negatives = None
        if new_domain_model is not None:
            negatives = sentence_features(new_domain_model.states(examples), feature)
        return cls(examples, teacher.states(examples), negatives)

    def save(self, path: Path) -> None:
        tensors = {
            "tokens": torch.tensor([t for example in self.examples for t in chain(*example)]),
            "lengths": torch.tensor([list(map(len, example)) for example in self.examples]),
            "teacher_states": torch.cat(self.teacher_states),
        }
        save_file(tensors | ({} if self.negatives is None else {"negatives": self.negatives}), path)

    @classmethod
    def load(cls, path: Path) -> "Lesson":
        tensors = load_file(path)
        lengths = tensors["lengths"]  # [sentences, source and target]
        sides = [each.tolist() for each in tensors["tokens"].split(lengths.flatten().tolist())]
        return cls(
            list(zip(sides[::2], sides[1::2], strict=True)),
            list(tensors["teacher_states"].split(lengths[:, 1].tolist())),
            tensors.get("negatives"),
        )
