"""Which source words a stored word translates, by how often the two share a pair."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from math import ceil
from typing import NamedTuple, Self

import regex

from adaptmt.data.locales import UNSPACED_LETTERS
from adaptmt.data.text import Pair

MOST_PAIRS, MOST_PAIRS_A_WORD = 50_000, 200  # beyond these it takes an even sample
# Dice coefficients: that of a translation, and the least of any other, as a share of the best.
TRANSLATION, OTHER_TRANSLATION = 0.42, 0.4

_WORD = regex.compile(rf"[{UNSPACED_LETTERS}]|[\p{{L}}\p{{M}}--[{UNSPACED_LETTERS}]]+", regex.V1)


class _Source(NamedTuple):
    text: str
    words: list[str]


def word_at(text: str, start: int, end: int) -> str | None:
    """Return the first word that reaches into this range of characters."""
    word = next((each for each in _WORD.finditer(text) if each.end() > start), None)
    return word[0].casefold() if word and word.start() < end else None


class Lexicon:
    """Its words are in lower case."""

    def __init__(self, pairs: Sequence[Pair], earlier: Self | None = None) -> None:
        """An `earlier` one changes no result. It spares counting its pairs, if none has gone."""
        self._pairs: set[Pair] = set(_sample(pairs, MOST_PAIRS))
        self._dice: dict[str, dict[str, float]] = {}
        self._counts: Counter[str] = Counter()  # of source words
        self._sources: dict[str, list[_Source]] = {}  # by target word
        new = self._pairs
        if earlier and earlier._pairs <= new:
            self._counts, self._sources = earlier._counts.copy(), earlier._sources.copy()
            new = new - earlier._pairs
        self._count(new)

    def _count(self, pairs: set[Pair]) -> None:
        added = defaultdict[str, list[_Source]](list)
        for text, target in pairs:
            source = _Source(text, _distinct_words(text))
            self._counts.update(source.words)
            for each in _distinct_words(target):
                added[each].append(source)
        # The lists are replaced, since the earlier lexicon may still be in use.
        self._sources |= {x: self._sources.get(x, []) + more for x, more in added.items()}

    def translations(self, word: str, source: str) -> list[str]:
        """Return what a target's word can stand for, if it clearly translates one of `source`."""
        if (dice := self._dice.get(word)) is None:
            dice = self._dice[word] = self._coefficients(word)
        best = max((dice.get(each, 0.0) for each in _distinct_words(source)), default=0.0)
        return [x for x in dice if best >= TRANSLATION and dice[x] >= OTHER_TRANSLATION * best]

    def _coefficients(self, word: str) -> dict[str, float]:
        """Only pairs shared beyond chance count, less one, which relates all its rare words."""
        sources, size = sorted(self._sources.get(word, [])), len(self._pairs)
        sample, found = _sample(sources, MOST_PAIRS_A_WORD), {}
        for each, count in Counter(chain(*(x.words for x in sample))).items():
            shared = ((count - 1) / len(sample) - self._counts[each] / size) * len(sources)
            found[each] = 2 * shared / (self._counts[each] + len(sources))
        return {each: x for each, x in found.items() if x >= OTHER_TRANSLATION * TRANSLATION}


def _distinct_words(text: str) -> list[str]:
    return [*map(sys.intern, dict.fromkeys(_WORD.findall(text.casefold())))]


def _sample[Item](items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: ceil(len(items) / most) or 1]
