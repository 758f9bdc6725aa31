"""Putting a sentence's formatting into its translation, by word alignment.

A pair of tags goes around the run of words that attends most to what the pair held. Pairs may trade
places, but each stays inside its parent. Every other tag keeps its order.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import torch

from adaptmt.data.formatting import Mark, is_a_break
from adaptmt.data.spans import VOID_ELEMENTS, Span, nested_pairs
from adaptmt.translation.alignment import Alignment, Range, overlapping
from adaptmt.translation.words import words_in

INSIDE = 0.5  # a word belongs in a pair if more than this share of its attention goes there
CERTAIN = 100.0
MOST_NESTED = 50  # the tags of a deeper pair only keep their order
PUNCTUATION = 0.3  # what a punctuation mark counts for, against a word

Run = tuple[int, int]  # of the translation's words
Insertion = tuple[int, Mark]  # at a character of the translation


@dataclass(eq=False)
class _Element:
    first: Mark
    last: Mark | None = None  # None unless it is a pair
    children: list["_Element"] = field(default_factory=list)

    @property
    def is_a_barrier(self) -> bool:
        """No pair may pass a statement, or a tag whose partner lies in another sentence."""
        span = self.first.span
        is_half = span.closes or (span.opens and span.name not in VOID_ELEMENTS)
        return span.kind == "statement" or (is_half and not self.last)


def with_tags(
    source: str,
    marks: Sequence[Mark],
    translation: str,
    spans: Sequence[Span],
    alignment: Alignment,
) -> str:
    """`source` is the plain text that the marks were taken from. No tag goes into a span."""
    placer, parts, position = _Placer(source, marks, translation, spans, alignment), list[str](), 0
    for at, mark in placer.among(_tree(marks), (0, len(placer.words))):
        at = max(at, position)
        is_a_gap, span = translation[at : at + 1] == " ", mark.span
        # A tag with a space on both sides keeps them, and a break in place of a space stays so.
        is_apart = is_a_gap and at > position and not (any(mark.is_glued) or span.closes)
        parts += [translation[position:at], " " * is_apart, span.text]
        position = at + (is_a_gap and _replaces_a_space(source, mark))
    return "".join([*parts, translation[position:]])


def _replaces_a_space(source: str, mark: Mark) -> bool:
    return is_a_break(mark.span) and all(mark.is_glued) and source[mark.at : mark.at + 1] == " "


def _tree(marks: Sequence[Mark]) -> list[_Element]:
    pairs, path = nested_pairs([each.span for each in marks]), [_Element(marks[0])]
    for mark in marks:
        if path[1:] and pairs[path[-1].first.span] == mark.span:
            path.pop().last = mark
        else:
            path[-1].children.append(element := _Element(mark))
            path += [element] * (mark.span in pairs and len(path) <= MOST_NESTED)
    return path[0].children


class _Placer:
    def __init__(
        self,
        source: str,
        marks: Sequence[Mark],
        translation: str,
        spans: Sequence[Span],
        alignment: Alignment,
    ) -> None:
        self._source, self._text = source, translation
        self._source_words, self._spans = words_in(source), spans
        edges = (each.at for each in marks)
        cuts = {at for edge in edges if (at := self._in_a_copied_word(edge)) is not None}
        words = words_in(translation, self._spans)
        self.words = [x for y in words for x in pairwise(sorted({*y, *_within(cuts, y)}))]
        tokens = [overlapping(alignment.target, each) for each in self.words]
        by_word = torch.stack(tokens).float() @ alignment.weights if tokens else alignment.weights
        weights = by_word / by_word.sum(1, keepdim=True).clamp(min=1e-9)
        self._alignment = alignment._replace(weights=weights)
        # Where each span that occurs once stood in the source is known without any attention.
        texts = Counter(each.text for each in spans)
        once = (each for each in spans if texts[each.text] == source.count(each.text) == 1)
        self._span_origins = {self.words.index(x[:2]): source.index(x.text) for x in once}
        self._sizes = [
            1 if translation[a:b].isalnum() or b - a > 1 else PUNCTUATION for a, b in self.words
        ]

    def among(self, siblings: Sequence[_Element], run: Run) -> Iterator[Insertion]:
        """Yield the tags in the order in which they are to be written."""
        start, waiting = run[0], list[_Element]()
        for each in siblings:
            if each.is_a_barrier:
                end = self._boundary(each.first.at, (start, run[1]))
                yield from self._freely(waiting, (start, end))
                yield self._character(end, each.first), each.first
                start, waiting = end, []
            else:
                waiting.append(each)
        yield from self._freely(waiting, (start, run[1]))

    def _freely(self, siblings: Sequence[_Element], run: Run) -> Iterator[Insertion]:
        gains = {
            x: self._gains(x.first.at, x.last.at) for x in siblings if x.last and self._held_by(x)
        }
        runs, is_taken = dict[_Element, Run](), [False] * len(self.words)
        # Small pairs choose first, or a large one could take the words on both sides of them.
        for each in sorted(gains, key=lambda x: (len(self._held_by(x).split()), -max(gains[x]))):
            free = [-math.inf if x else y for x, y in zip(is_taken, gains[each], strict=True)]
            runs[each] = start, end = self._trimmed(_best_run(free, run), self._held_by(each))
            is_taken[start:end] = [True] * (end - start)
        earliest = run[0]
        for each in (x for x in siblings if x not in gains):
            at = self._point(each.first, (earliest, run[1]))
            earliest = next((end for start, end in runs.values() if start < at < end), at)
            runs[each] = earliest, earliest
        for each in sorted(siblings, key=runs.__getitem__):
            start, end = runs[each]
            if start == end:
                yield from ((self._character(start, each.first), x) for x in _marks_of(each))
            elif each.last:
                yield self._edge(self.words[start][0], each.first, -1), each.first
                inside = self.among(each.children, (start, end))
                first, last = self.words[start][0], self.words[end - 1][1]
                yield from ((min(max(at, first), last), mark) for at, mark in inside)
                yield self._edge(last, each.last, 1), each.last

    def _held_by(self, pair: _Element) -> str:
        return self._source[pair.first.at : (pair.last or pair.first).at].strip()

    def _trimmed(self, run: Run, held: str) -> Run:
        """A pair begins or ends with a punctuation mark only if it did so in the source."""
        start, end = run
        while end - start > 1 and held[0].isalnum() and self._is_loose(start):
            start += 1
        while end - start > 1 and held[-1].isalnum() and self._is_loose(end - 1):
            end -= 1
        return start, end

    def _is_loose(self, word: int) -> bool:
        """Tell whether it is a punctuation mark, and no bracket or quote, which has a partner."""
        return self._text[slice(*self.words[word])] in set(",.;:!?-")

    def _gains(self, start: int, end: int) -> list[float]:
        """Return how much each word would add to a pair that held this part of the source."""
        if copy := self._copy_of(start, end):
            return [1.0 if copy[0] <= a and b <= copy[1] else -1.0 for a, b in self.words]
        shares = self._alignment.shares((start, end)).tolist()
        gains = [(share - INSIDE) * size for share, size in zip(shares, self._sizes, strict=False)]
        for word, at in self._span_origins.items():
            gains[word] = CERTAIN if start <= at < end else -math.inf
        return gains

    def _point(self, mark: Mark, run: Run) -> int:
        """A tag that clung to the end of a word, as a footnote does, follows its translation."""
        index = bisect_left(self._source_words, (mark.at, 0))
        if mark.is_glued[0] and index and not _replaces_a_space(self._source, mark):
            start, end = self._source_words[index - 1]
            if self._source[start].isalnum():
                return _best_run(self._gains(start, min(end, mark.at)), run)[1]
        return self._boundary(mark.at, run)

    def _boundary(self, at: int, run: Run) -> int:
        """Return the gap between words that best parts what came before `at` from the rest."""
        if not 0 < at < len(self._source):
            return run[bool(at)]
        shares = self._alignment.shares((0, at)).tolist()[slice(*run)]
        totals = list(accumulate((each - 0.5 for each in shares), initial=0.0))
        return run[0] + totals.index(max(totals))

    def _character(self, gap: int, mark: Mark) -> int:
        """Return the end of the word before a gap, or the start of the next if the tag led one."""
        leads = mark.is_glued[1] and not mark.is_glued[0]
        if gap == len(self.words):
            return len(self._text)
        return self.words[gap][0] if not gap or leads else self.words[gap - 1][1]

    def _edge(self, at: int, mark: Mark, outwards: int) -> int:
        """A pair that held the space beside its words holds it again."""
        inner, outer = mark.is_glued[::outwards]
        has_space = self._text[at - (outwards < 0) : at + (outwards > 0)] == " "
        return at + outwards * (has_space and outer and not inner)

    def _copy_of(self, start: int, end: int) -> Range | None:
        """Return where a part of the source stands in the translation, if its words were copied."""
        some = [x for x in self._source_words if x[0] < end and x[1] > start]
        if not some:
            return None
        first, last = some[0][0], some[-1][1]
        pattern = re.compile(rf"(?<!\w){re.escape(self._source[first:last])}(?!\w)")
        found = [each.start() - first for each in pattern.finditer(self._text)]
        if len(found) != 1 or len(pattern.findall(self._source)) != 1:
            return None
        copy = max(start, first) + found[0], min(end, last) + found[0]
        return None if any(x.start < at < x.end for x in self._spans for at in copy) else copy

    def _in_a_copied_word(self, at: int) -> int | None:
        """Return the place of a tag inside a word that was copied, as in H<sub>2</sub>O."""
        index = bisect_right(self._source_words, (at, 0))
        is_inside = index and at < self._source_words[index - 1][1]
        return copy[0] if is_inside and (copy := self._copy_of(at, at + 1)) else None


def _within(cuts: set[int], word: Range) -> list[int]:
    return [each for each in cuts if word[0] < each < word[1]]


def _marks_of(element: _Element) -> Iterator[Mark]:
    yield element.first
    for child in element.children:
        yield from _marks_of(child)
    yield from filter(None, [element.last])


def _best_run(gains: Sequence[float], within: Run) -> Run:
    """Return the run with the largest sum. It is empty only if no word is free."""
    best, found, total, start = -math.inf, (within[0], within[0]), 0.0, within[0]
    for index in range(*within):
        if total <= 0:
            total, start = 0.0, index
        if (total := total + gains[index]) > best:
            best, found = total, (start, index + 1)
    return found
