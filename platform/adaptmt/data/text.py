"""Segments in memory, known by their content."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

Pair = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Text:
    lines: tuple[str, ...] = field(repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def digest(self) -> str:
        sha = hashlib.sha256()
        for line in self.lines:
            sha.update(f"{line}\n".encode())
        return sha.hexdigest()

    def sample(self, size: int | None, seed: int | str) -> "Text":
        """Return random lines, or all. With the same seed, a larger sample holds a smaller one."""
        if size is None or size >= len(self):
            return self
        lines = list(self.lines)
        random.Random(seed).shuffle(lines)
        return Text(tuple(lines[:size]))


@dataclass(frozen=True)
class Bitext:
    sources: Text
    targets: Text

    @classmethod
    def of(cls, pairs: Iterable["Pair"]) -> "Bitext":
        pairs = list(pairs)
        return cls(Text(tuple(pair[0] for pair in pairs)), Text(tuple(pair[1] for pair in pairs)))

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[Pair]:
        return zip(self.sources.lines, self.targets.lines, strict=True)

    def head(self, limit: int | None) -> "Bitext":
        return Bitext(Text(self.sources.lines[:limit]), Text(self.targets.lines[:limit]))

    def reversed(self) -> "Bitext":
        return Bitext(self.targets, self.sources)

    def split(self, size: int, seed: int) -> tuple["Bitext", "Bitext"]:
        """Return a random `size` of the pairs, and the rest."""
        pairs = list(self)
        random.Random(seed).shuffle(pairs)
        return Bitext.of(pairs[:size]), Bitext.of(pairs[size:])


class Corpus(NamedTuple):
    src: str
    tgt: str
    pairs: Bitext
