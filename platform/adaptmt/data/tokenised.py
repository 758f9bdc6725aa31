"""Training text as tokens in a memory-mapped cache, which each node fills once."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from adaptmt.data.text import Text
from adaptmt.storage import node_cache
from adaptmt.storage.files import atomic, remove
from adaptmt.storage.paths import children, exists

LINES_AT_ONCE = 4096

Encode = Callable[[Sequence[Sequence[str]]], list[list[int]]]


class CompressedText(NamedTuple):
    """Text on its way to a worker. Ray maps arrays, so one that is never read costs no memory."""

    digest: str
    chunks: list[NDArray[np.uint8]]


_compressed = WeakKeyDictionary[Text, CompressedText]()


def compressed(text: Text) -> CompressedText:
    if text not in _compressed:
        chunks = ("\n".join(each).encode() for each in batched(text.lines, LINES_AT_ONCE))
        arrays = [np.frombuffer(zlib.compress(each, 1), np.uint8) for each in chunks]
        _compressed[text] = CompressedText(text.digest, arrays)
    return _compressed[text]


class TokenisedText:
    def __init__(self, texts: Sequence[CompressedText], encode: Encode, encoding_name: str) -> None:
        """`encode` gets a chunk of each of the texts. Its name must change if its tokens do."""
        named = repr((encoding_name, [each.digest for each in texts]))
        name = hashlib.sha256(named.encode()).hexdigest()[:20]
        folder = node_cache.retained(node_cache.cache() / node_cache.TOKENISED / name)
        with node_cache.filling(folder):
            if not exists(folder):
                _write(texts, encode, folder)
        self._tokens = np.memmap(folder / "tokens", np.int32, "r")
        self.lengths = np.fromfile(folder / "lengths", np.int32)
        self._ends = self.lengths.cumsum()

    def __getitem__(self, line: int) -> list[int]:
        return self._tokens[self._ends[line] - self.lengths[line] : self._ends[line]].tolist()


def _write(texts: Sequence[CompressedText], encode: Encode, folder: Path) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)  # the text may be confidential
    for left_by_a_kill in children(folder.parent, f".{folder.name}.*"):
        remove(left_by_a_kill)
    with atomic(folder) as draft:
        draft.mkdir()
        with (draft / "tokens").open("wb") as tokens, (draft / "lengths").open("wb") as lengths:
            for chunks in zip(*(each.chunks for each in texts), strict=True):
                encoded = encode([zlib.decompress(x.data).decode().split("\n") for x in chunks])
                tokens.write(np.fromiter(chain.from_iterable(encoded), np.int32).data)
                lengths.write(np.fromiter(map(len, encoded), np.int32).data)
