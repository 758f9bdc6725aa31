"""A translation, with how it was made and what in it needs checking."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Self

from adaptmt.decoding.search import Scorer
from adaptmt.models.batch import Example
from adaptmt.translation.segmenting import joined

SPAN_COUNTS = "spans", "spans_kept", "spans_guessed"
LINE_COUNTS = "unended_lines", "unmatched_number_lines", "exact_matches"
COUNTS = *SPAN_COUNTS, *LINE_COUNTS


class Segment(NamedTuple):
    """A part of a line that was translated by itself."""

    source: str
    pieces: Sequence[Example] = ()  # what the model read and wrote
    scorer: Scorer | None = None  # None for the model alone
    is_exact: bool = False  # it was an exact match, which the model never saw


class Rendering(NamedTuple):
    text: str
    segments: list[Segment]
    spans: list[str]  # the source's placeholders, tags, addresses and unknown characters
    guessed: int = 0  # of those, how many the model did not place
    is_cut: bool = False  # the model did not come to an end
    numbers: Sequence[str] = ()  # those that only the source or only the translation has

    @classmethod
    def of(cls, sources: Sequence[str], parts: Sequence[Self], tgt: str) -> Self:
        """Join the renderings of sources that join up to a line."""
        texts, segments, spans, guessed, is_cut, numbers = zip(*parts, strict=True)
        text, lists = joined(sources, texts, tgt), ([*chain(*segments)], [*chain(*spans)])
        return cls(text, *lists, sum(guessed), any(is_cut), [*chain(*numbers)])

    @property
    def counts(self) -> dict[str, int]:
        kept = sum(min(self.text.count(x), count) for x, count in Counter(self.spans).items())
        lines = self.is_cut, bool(self.numbers), all(each.is_exact for each in self.segments)
        values = len(self.spans), kept, self.guessed, *map(int, lines)
        return dict(zip(COUNTS, values, strict=True))
