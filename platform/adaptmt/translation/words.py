"""A text's words, and comparing them with a stored source's, as a translation memory does."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import regex

from adaptmt.data.locales import UNSPACED_LETTERS
from adaptmt.data.spans import Span, blanked

FUZZY_MATCH = 0.5  # the least share of words that a match has in common with the input

_WORD = regex.compile(rf"[\w--[{UNSPACED_LETTERS}]]+|(?=\S)\X", regex.V1)


def words_in(text: str, spans: Sequence[Span] = ()) -> list[tuple[int, int]]:
    """Return where the words and the punctuation marks lie. Each of the spans counts as a word."""
    words = (each.span() for each in _WORD.finditer(blanked(text, spans)))
    return sorted([*words, *(each[:2] for each in spans)])


class Difference(NamedTuple):
    input: str  # either may be empty
    stored: str
    words: int  # on the longer side
    reverted: str  # the whole input, with the stored words in this one place


class Comparison:
    def __init__(self, text: str, stored: str) -> None:
        self._texts = text, stored
        self._words = [list(_WORD.finditer(each)) for each in self._texts]
        first, second = ([word[0] for word in each] for each in self._words)
        # In a long text, common words anchor no match, which keeps the time from growing squarely.
        self._matcher = SequenceMatcher(None, first, second)

    @property
    def overlap(self) -> float:
        """The share of both texts' words that they have in common, in order."""
        return self._matcher.ratio()

    @property
    def coverage(self) -> float:
        """The share of the stored text's words that the other has, however much more it has."""
        common = sum(each.size for each in self._matcher.get_matching_blocks())
        return common / max(len(self._words[1]), 1)

    @property
    def percent(self) -> int:
        """The share of the longer text's words that need no edit. Only equal texts get 100."""
        edits = sum(max(b - a, d - c) for a, b, c, d in self._changes())
        share = 1 - edits / max(1, *map(len, self._words))
        return 100 if self._texts[0] == self._texts[1] else min(max(int(100 * share), 0), 99)

    @property
    def differences(self) -> list[Difference]:
        (text, stored), found = self._texts, []
        for a, b, c, d in self._changes():
            ours, theirs = self._between(0, a, b), self._between(1, c, d)
            reverted = text[: ours.start] + stored[theirs] + text[ours.stop :]
            sides = text[ours].strip(), stored[theirs].strip()
            found.append(Difference(*sides, max(b - a, d - c), reverted))
        return found

    def _changes(self) -> list[tuple[int, int, int, int]]:
        return [each[1:] for each in self._matcher.get_opcodes() if each[0] != "equal"]

    def _between(self, side: int, first: int, stop: int) -> slice:
        """Return the place of these words, with the spaces around them."""
        words = self._words[side]
        end = words[stop].start() if stop < len(words) else len(self._texts[side])
        return slice(words[first - 1].end() if first else 0, end)
