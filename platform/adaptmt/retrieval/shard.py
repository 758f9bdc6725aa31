"""A shard: some sentence pairs, and a key and a value for each of their target tokens."""

import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.retrieval.tensor_files import (
    map_half_floats,
    read_checksum,
    read_tensor,
    require_sound,
    write_tensors,
)
from adaptmt.storage.files import parse_json_lines, write_json, write_json_lines

ENTRIES, PAIRS, COUNTS = "entries.safetensors", "pairs.jsonl", "counts.json"


def entries(translator: Translator, pairs: Sequence[Pair]) -> tuple[dict[str, Tensor], list[Pair]]:
    """Return the keys, values and target lengths, and the pairs that fit the model."""
    examples = translator.tokenizer.encode_pairs(pairs)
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
    save(folder, tensors, kept, too_long=len(pairs) - len(kept))


def write_part(folder: Path, original: Path, kept: Tensor) -> None:
    """Write a copy of a shard with only the pairs where `kept` is true."""
    lengths = read(original, "lengths")
    by_token = kept.repeat_interleave(lengths)
    tensors = {name: read(original, name)[by_token] for name in ("keys", "values")}
    pairs = [pair for pair, keep in zip(read_pairs(original), kept.tolist(), strict=True) if keep]
    save(folder, tensors | {"lengths": lengths[kept]}, pairs)


def save(
    folder: Path, tensors: dict[str, Tensor], pairs: Sequence[Pair], too_long: int = 0
) -> None:
    write_json_lines(folder / PAIRS, ({"src": src, "tgt": tgt} for src, tgt in pairs))
    text = {PAIRS: zlib.crc32((folder / PAIRS).read_bytes())}
    write_tensors(folder / ENTRIES, tensors, text)
    counts = {"pairs": len(pairs), "too_long": too_long, "keys": len(tensors["keys"])}
    write_json(folder / COUNTS, counts)


def read(folder: Path, name: str) -> Tensor:
    """Read one of `keys`, `values` and `lengths`."""
    tensor = read_tensor(folder / ENTRIES, name)
    # A tensor keeps its whole file mapped, and callers hold the small ones of every shard.
    return tensor if name == "keys" else tensor.clone()


def mapped_keys(folder: Path) -> NDArray[np.float16]:
    """Return the keys without reading them. They stay readable if an edit deletes their file."""
    return map_half_floats(folder / ENTRIES, "keys")


def read_pairs(folder: Path) -> list[Pair]:
    content = (path := folder / PAIRS).read_bytes()
    pairs = [(row.get("src"), row.get("tgt")) for row in parse_json_lines(content, path)]
    for number, pair in enumerate(pairs, 1):
        require_sound(None not in pair, path, f"a field of line {number}")
    require_sound(len(pairs) == count_pairs(folder), path, "the number of lines")
    checksum = read_checksum(folder / ENTRIES, PAIRS)
    require_sound(checksum in (None, zlib.crc32(content)), path, "its checksum")
    return pairs


def read_targets(folder: Path, vocabulary_size: int) -> tuple[Tensor, Tensor]:
    """Return `values` and `lengths`, checked also where the file has no checksums."""
    values, lengths = read(folder, "values"), read(folder, "lengths")
    in_range = ((values >= 0) & (values < vocabulary_size)).all() and (lengths > 0).all()
    require_sound(in_range and lengths.sum() == len(values), folder / ENTRIES, "a token or length")
    return values, lengths


def count_pairs(folder: Path) -> int:
    return len(read_tensor(folder / ENTRIES, "lengths", verify=False))


def count_keys(shards: Sequence[Path]) -> int:
    return sum(len(mapped_keys(each)) for each in shards)
