"""A translation, with how it was made and what in it needs checking."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple, Self

from adaptmt.data.text import Pair
from adaptmt.decoding.scoring import Scorer
from adaptmt.models.batch import Example
from adaptmt.translation.segmenting import joined

SPAN_COUNTS = "spans", "spans_kept", "spans_guessed"
LINE_COUNTS = "unended_lines", "incomplete_lines", "unmatched_number_lines", "exact_matches"
TERM_COUNTS = "terms", "terms_used"
COUNTS = *SPAN_COUNTS, *LINE_COUNTS, *TERM_COUNTS
QUOTED_CHARACTERS = 60


class Flag(NamedTuple):
    """A reason for a person to check a line."""

    line: int
    kind: Literal["omission", "addition", "copy", "unended", "numbers", "span", "term"]
    reason: str


class Segment(NamedTuple):
    """A part of a line that was translated by itself."""

    source: str
    pieces: Sequence[Example] = ()  # what the model read and wrote
    scorer: Scorer | None = None  # None for the model alone
    is_exact: bool = False  # it was an exact match, which the model never saw
    is_sound: bool = True  # it ends, leaves nothing out, and has every span where the model put it


class Rendering(NamedTuple):
    text: str
    segments: Sequence[Segment] = ()
    spans: Sequence[str] = ()  # the source's placeholders, tags, addresses and unknown characters
    numbers: Sequence[str] = ()  # those that only the source or only the translation has
    omitted: Sequence[str] = ()  # the parts of the source that it leaves out
    copied: Sequence[str] = ()  # the parts that it leaves in the source's language
    unused: Sequence[Pair] = ()  # the glossary's terms that it lacks
    guessed: int = 0  # the spans that the model did not place
    terms: int = 0  # of the glossary, in the source
    is_cut: bool = False  # the model looped, or did not come to an end
    is_overlong: bool = False  # it says far more than its source

    @classmethod
    def of(cls, text: str, parts: Sequence[Self]) -> Self:
        """Return the rendering of a text that was put together from these."""
        if not parts:
            return cls(text)
        _, *lists, guessed, terms, is_cut, is_overlong = zip(*parts, strict=True)
        totals = sum(guessed), sum(terms), any(is_cut), any(is_overlong)
        return cls(text, *([*chain(*x)] for x in lists), *totals)  # type: ignore[arg-type,call-arg]

    @property
    def runs_on(self) -> bool:
        return self.is_cut or self.is_overlong

    @property
    def is_whole(self) -> bool:
        return not (self.runs_on or self.omitted or self.copied)

    @property
    def faults(self) -> tuple[int, ...]:
        """Of two renderings, the one with the smaller is sounder."""
        return self.runs_on, sum(map(len, [*self.omitted, *self.copied])), len(self.numbers)

    @property
    def counts(self) -> dict[str, int]:
        kept = sum(min(self.text.count(x), count) for x, count in Counter(self.spans).items())
        is_exact = bool(self.segments) and all(each.is_exact for each in self.segments)
        lines = map(
            int, (self.runs_on, bool(self.omitted or self.copied), bool(self.numbers), is_exact)
        )
        values = (
            len(self.spans),
            kept,
            self.guessed,
            *lines,
            self.terms,
            self.terms - len(self.unused),
        )
        return dict(zip(COUNTS, values, strict=True))

    def flags(self, line: int) -> list[Flag]:
        found = [Flag(line, "omission", f"it leaves out {_quoted(x)}") for x in self.omitted]
        found += [Flag(line, "copy", f"it does not translate {_quoted(x)}") for x in self.copied]
        if self.is_cut:
            found.append(Flag(line, "unended", "the model looped, or did not come to an end"))
        elif self.is_overlong:
            found.append(Flag(line, "addition", "it is far longer than its source"))
        if self.numbers:
            listed = ", ".join(self.numbers)
            found.append(
                Flag(line, "numbers", f"its numbers are not those of its source: {listed}")
            )
        if self.guessed:
            found.append(Flag(line, "span", "markup or a symbol was placed by position"))
        reasons = (f"{_quoted(x)} should be {_quoted(y)}" for x, y in dict.fromkeys(self.unused))
        return found + [Flag(line, "term", each) for each in reasons]


Cut = dict[str, list[str]]  # texts, each with the pieces that join up to it
Renderings = dict[str, Rendering]  # by source
Fit = Callable[[list[str], int, str], str]  # fits one piece's translation to its place among them


def pieces_in(cut: Cut) -> list[str]:
    return distinct(each.strip() for pieces in cut.values() for each in pieces)


def distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def rejoined(
    cut: Cut, found: Mapping[str, Rendering], tgt: str, fit: Fit | None = None
) -> Renderings:
    """Return each text's rendering, from those of its pieces."""
    renderings = {}
    for text, pieces in cut.items():
        parts = [found[each.strip()] for each in pieces]
        texts = [fit(pieces, n, x.text) if fit else x.text for n, x in enumerate(parts)]
        renderings[text] = Rendering.of(joined(pieces, texts, tgt), parts)
    return renderings


def _quoted(text: str) -> str:
    return f'"{text[:QUOTED_CHARACTERS]}{"..." * (len(text) > QUOTED_CHARACTERS)}"'
