"""Examples on disk, with tensors that have a row for each example or each target token."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from adaptmt.models.batch import Example
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.storage.location import Location


class ExampleFile(NamedTuple):
    location: Location
    src: str
    tgt: str


def save_examples(
    path: Path,
    examples: Sequence[Example],
    by_token: Mapping[str, Sequence[Tensor]],
    by_sentence: Mapping[str, Tensor],
) -> None:
    tensors = {
        "tokens": torch.tensor([token for each in examples for token in each.source + each.target]),
        "lengths": torch.tensor([[len(each.source), len(each.target)] for each in examples]),
    }
    joined = {name: torch.cat(list(pieces)) for name, pieces in by_token.items() if pieces}
    save_file({**tensors, **joined, **by_sentence}, path)


def load_examples(
    files: Sequence[ExampleFile], tokenizer: Tokenizer
) -> tuple[list[Example], dict[str, Tensor]]:
    """Return the examples and the tensors of several files, end to end."""
    examples, loaded = list[Example](), [load_file(each.location.fetch()) for each in files]
    for file, tensors in zip(files, loaded, strict=True):
        lengths = tensors.pop("lengths").flatten().tolist()
        sides = [each.tolist() for each in tensors.pop("tokens").split(lengths)]
        examples += map(tokenizer.turned(file.src, file.tgt).example, sides[::2], sides[1::2])
    filled = [each for each in loaded if each] or [{}]  # a file of no examples has no tensors
    return examples, {name: torch.cat([each[name] for each in filled]) for name in filled[0]}
