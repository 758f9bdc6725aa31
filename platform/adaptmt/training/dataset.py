"""A stage's training pairs, read on demand from the tokenised cache."""

import random
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adaptmt.data.formatting import without_formatting
from adaptmt.data.text import Corpus
from adaptmt.data.tokenised import CompressedText, TokenisedText, compressed
from adaptmt.models.batch import Example
from adaptmt.models.tokenizer import Tokenizer

Indexes = NDArray[np.integer]

ENCODING_VERSION = 2  # it is raised when `Tokenizer` would encode the same text otherwise


class CompressedCorpus(NamedTuple):
    src: str
    tgt: str
    sources: CompressedText
    targets: CompressedText

    @classmethod
    def of(cls, corpus: Corpus) -> "CompressedCorpus":
        return cls(*corpus[:2], compressed(corpus.pairs.sources), compressed(corpus.pairs.targets))


class Dataset(Sequence[Example]):
    """The pairs that fit the model, repeated as `mixed` says. `origin` names the tokenizer."""

    def __init__(
        self,
        corpora: Sequence[CompressedCorpus],
        tokenizer: Tokenizer,
        origin: str,
        temperature: float = 1.0,
        seed: int = 0,
    ) -> None:
        self._corpora, self._origin = corpora, origin
        self._tokenizers = [tokenizer.turned(each.src, each.tgt) for each in corpora]
        self._sources = [self._tokenised(n, x.sources, "sources") for n, x in enumerate(corpora)]
        self._targets = [self._tokenised(n, x.targets, "targets") for n, x in enumerate(corpora)]
        sides = [(x.lengths, y.lengths) for x, y in zip(self._sources, self._targets, strict=True)]
        fitting = [np.flatnonzero(x.fits(*y)) for x, y in zip(self._tokenizers, sides, strict=True)]
        for each, lines in zip(self._tokenizers, fitting, strict=True):
            each.require_some(len(lines))
        self.pairs = sum(map(len, fitting))
        self.too_long = sum(len(lengths) for lengths, _ in sides) - self.pairs
        drawn = mixed(fitting, temperature, seed)
        self._lines, self._ends = np.concatenate(drawn), np.cumsum(list(map(len, drawn)))
        self.lengths = np.concatenate(
            [np.maximum(*x)[y] for x, y in zip(sides, drawn, strict=True)]
        )

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: Any) -> Any:
        corpus, line = self.place_of(index)
        start = self._tokenizers[corpus].start
        return Example(self._sources[corpus][line], self._targets[corpus][line], start)

    def place_of(self, index: int) -> tuple[int, int]:
        """Return the number of an example's corpus, and its line there."""
        return int(self._ends.searchsorted(index, "right")), int(self._lines[index])

    def targets_as_sources(self) -> list[TokenisedText]:
        return [self._tokenised(n, x.targets, "sources") for n, x in enumerate(self._corpora)]

    def _tokenised(self, corpus: int, text: CompressedText, side: str) -> TokenisedText:
        tokenizer = self._tokenizers[corpus]
        encode = tokenizer.encode_sources if side == "sources" else tokenizer.encode_targets
        versions = ENCODING_VERSION, version("transformers")
        name = repr((self._origin, tokenizer.src, tokenizer.tgt, side, versions))
        return TokenisedText(text, lambda lines: encode([*map(without_formatting, lines)]), name)


def mixed(corpora: Sequence[Indexes], temperature: float, seed: int) -> list[Indexes]:
    """Repeat each corpus's lines, so that its share follows size ** (1 / temperature)."""
    largest, found = max(map(len, corpora)), []
    for number, lines in enumerate(corpora):
        wanted = round(largest * (len(lines) / largest) ** (1 / temperature))
        copies, rest = divmod(wanted, len(lines))
        sampled = random.Random(f"{seed} mixing {number}").sample(range(len(lines)), rest)
        found.append(np.concatenate([*[lines] * copies, lines[sampled]]))
    return found
