"""A teacher cache holds the frozen teachers' outputs on an old domain, computed once a stage.

The soft targets are kept as the teacher's final decoder states. Its output layer turns those into
exact distributions, which would take hundreds of times the room if stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example, by_example
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.training.example_files import ExampleFile, load_examples, save_examples

Feature = Literal["mean", "last"]
Space = Literal["raw", "centred", "whitened"]

VARIANCE_FLOOR = 0.01  # of the mean variance, or whitening would magnify noise


def sentence_features(states: Sequence[Tensor], feature: Feature) -> Tensor:
    """Return the paper's H, [sentences, model], from each sentence's final decoder states."""
    return torch.stack([each.mean(0) if feature == "mean" else each[-1] for each in states])


@dataclass(frozen=True)
class TeacherCache:
    examples: list[Example]  # unlabelled sources with the teacher's translations
    teacher_states: list[Tensor]
    # H under the model that knows the new domain alone; None if the stage has no use for it.
    negatives: Tensor | None

    @classmethod
    def prepare(
        cls,
        examples: list[Example],
        teacher: Translator,
        new_domain_model: Translator | None,
        feature: Feature,
    ) -> "TeacherCache":
        negatives = None
        if new_domain_model is not None and examples:
            negatives = sentence_features(new_domain_model.states(examples), feature)
        return cls(examples, teacher.states(examples), negatives)

    def space(self, kind: Space, feature: Feature) -> tuple[Tensor, Tensor]:
        """Return what to take from an H, and the matrix by which to multiply the rest."""
        centre = sentence_features(self.teacher_states, feature).float().mean(0) * (kind != "raw")
        if kind != "whitened":
            return centre, torch.eye(len(centre))
        variances, axes = torch.linalg.eigh(torch.cat(self.teacher_states).double().T.cov())
        return centre, (axes * (variances + VARIANCE_FLOOR * variances.mean()).rsqrt()).float()

    def save(self, path: Path) -> None:
        negatives = {} if self.negatives is None else {"negatives": self.negatives}
        save_examples(path, self.examples, {"teacher_states": self.teacher_states}, negatives)

    @classmethod
    def load(cls, files: Sequence[ExampleFile], tokenizer: Tokenizer) -> "TeacherCache":
        """Join the files of a domain's directions into one cache."""
        examples, tensors = load_examples(files, tokenizer)
        states = by_example(tensors.get("teacher_states", torch.empty(0)), examples)
        return cls(examples, states, tensors.get("negatives"))
