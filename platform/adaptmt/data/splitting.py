"""When two sentences count as one, and how that splits a corpus that came in one piece."""

import string
from collections.abc import Iterable
from hashlib import blake2b
from typing import TYPE_CHECKING

from adaptmt.data.locales import plain
from adaptmt.data.normalising import with_plain_spaces

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

PARALLEL_SPLITS = ("train", "dev", "test")
HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 2000  # for each of dev and test

_BLANKING = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))


def likeness(segment: str) -> bytes:
    """Return a hash that ignores case, ASCII punctuation and spacing."""
    folded = with_plain_spaces(segment).casefold().encode()
    return b" ".join(folded.translate(_BLANKING).split()) or folded


def hashed(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def deciding_side(src: str, tgt: str) -> int:
    """The same side decides in both directions, and in all of English's language pairs."""
    return min((0, 1), key=lambda side: (plain((src, tgt)[side]) != "en", (src, tgt)[side].lower()))


def split_pairs(pairs: Iterable[tuple[str, str]], src: str, tgt: str) -> list[int]:
    """Return each pair's index in PARALLEL_SPLITS."""
    side = deciding_side(src, tgt)
    return splits_of([hashed(likeness(pair[side])) for pair in pairs]).tolist()


def splits_of(hashes: "ArrayLike") -> "NDArray":  # noqa: UP037
    """Return each pair's index in PARALLEL_SPLITS, given the hash of its deciding side.

    The order of the pairs decides nothing, but which copy of a sentence is the one held out.
    """
    import numpy as np

    hashes = np.asarray(hashes, np.uint64)
    distinct, first = np.unique(hashes, return_index=True)
    splits, edge = np.zeros(len(hashes), np.uint8), np.uint64(HELD_OUT_SHARE * 2**64)
    if len(distinct) >= len(PARALLEL_SPLITS):
        shares = (distinct > ~edge).sum(), (distinct < edge).sum()
        dev, test = np.clip(shares, 1, min(MOST_HELD_OUT, len(distinct) // 3))
        splits[first[-dev:]], splits[first[:test]] = 1, 2
    return splits
