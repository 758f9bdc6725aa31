"""A shard: some sentence pairs, and a key and a value for each of their target tokens."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from adaptmt.corpus.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.files import read_json_lines, write_json, write_json_lines

ENTRIES, PAIRS, COUNTS = "entries.safetensors", "pairs.jsonl", "counts.json"


def entries(translator: Translator, pairs: Sequence[Pair]) -> tuple[dict[str, Tensor], list[Pair]]:
    """Keys, values and the target lengths, and the pairs that they came from: those that fit."""
    examples = translator.vocabulary.encode_pairs(pairs)
    targets = [each.target for each in examples.values()]
    nothing = torch.empty(0, translator.network.head.output.in_features)
    tensors = {
        "keys": torch.cat([nothing, *translator.states(list(examples.values()))]).half(),
        "values": torch.tensor([token for each in targets for token in each], dtype=torch.int32),
        "lengths": torch.tensor([len(each) for each in targets], dtype=torch.int32),
    }
    return tensors, [pairs[index] for index in examples]


def write(folder: Path, translator: Translator, pairs: Sequence[Pair]) -> None:
    tensors, kept = entries(translator, pairs)
    write_json_lines(folder / PAIRS, ({"src": src, "tgt": tgt} for src, tgt in kept))
    save_file(tensors, folder / ENTRIES)
    counts = {"pairs": len(kept), "too_long": len(pairs) - len(kept), "keys": len(tensors["keys"])}
    write_json(folder / COUNTS, counts)


def read(folder: Path, name: str) -> Tensor:
    """One of `keys`, `values` and `lengths`."""
    try:
        with safe_open(folder / ENTRIES, "pt") as file:
            return file.get_tensor(name)
    except (OSError, SafetensorError) as error:
        raise AdaptmtError(f"{folder / ENTRIES} is missing or damaged: {error}") from None


def read_pairs(folder: Path) -> list[Pair]:
    return [(row["src"], row["tgt"]) for row in read_json_lines(folder / PAIRS)]
