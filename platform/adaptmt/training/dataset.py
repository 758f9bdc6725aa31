"""A stage's training pairs, read on demand from the tokenised cache."""

import random
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adaptmt.data.text import Corpus, Pair
from adaptmt.data.tokenised import CompressedText, TokenisedText, compressed
from adaptmt.models.batch import Example, Tokens
from adaptmt.models.tokenizer import Tokenizer

Indexes = NDArray[np.integer]
# For a direction's tokenizer, what turns a pair into the text that the model is to see.
Preparer = Callable[[Tokenizer], Callable[[Any], Pair]]

SOURCES, TARGETS = 0, 1
ENCODING_VERSION = 2  # it is raised when the same pairs would give other tokens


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
        preparer: Preparer | None = None,
    ) -> None:
        self._corpora, self._origin, self._preparer = corpora, origin, preparer
        self._tokenizers = [tokenizer.turned(each.src, each.tgt) for each in corpora]
        self._sources = [self._tokenised(n, SOURCES, SOURCES) for n in range(len(corpora))]
        self._targets = [self._tokenised(n, TARGETS, TARGETS) for n in range(len(corpora))]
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
        tokenizer = self._tokenizers[corpus]
        return tokenizer.example(self._sources[corpus][line], self._targets[corpus][line])

    def place_of(self, index: int) -> tuple[int, int]:
        """Return the number of an example's corpus, and its line there."""
        return int(self._ends.searchsorted(index, "right")), int(self._lines[index])

    def targets_as_sources(self) -> list[TokenisedText]:
        return [self._tokenised(n, TARGETS, SOURCES) for n in range(len(self._corpora))]

    def _tokenised(self, number: int, side: int, read_as: int) -> TokenisedText:
        corpus, tokenizer = self._corpora[number], self._tokenizers[number]
        encode = (tokenizer.encode_sources, tokenizer.encode_targets)[read_as]
        prepare = self._preparer(tokenizer) if self._preparer else tuple

        def encode_side(chunks: Sequence[Sequence[str]]) -> list[Tokens]:
            return encode([prepare(pair)[side] for pair in zip(*chunks, strict=True)])

        versions = (
            ENCODING_VERSION,
            version("transformers"),
            bool(self._preparer),
            tokenizer.template,
        )
        name = repr((self._origin, tokenizer.src, tokenizer.tgt, side, read_as, versions))
        return TokenisedText((corpus.sources, corpus.targets), encode_side, name)


def mixed(corpora: Sequence[Indexes], temperature: float, seed: int) -> list[Indexes]:
    """Repeat each corpus's lines, so that its share follows size ** (1 / temperature)."""
    largest, found = max(map(len, corpora)), []
    for number, lines in enumerate(corpora):
        wanted = round(largest * (len(lines) / largest) ** (1 / temperature))
        copies, rest = divmod(wanted, len(lines))
        sampled = random.Random(f"{seed} mixing {number}").sample(range(len(lines)), rest)
        found.append(np.concatenate([*[lines] * copies, lines[sampled]]))
    return found
