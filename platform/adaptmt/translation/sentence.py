"""A source sentence, with the spans that must come through."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from adaptmt.translation.spans import Span, blanked, unpaired

BEFORE, AFTER = SIDES = 0, 1


class Sentence(NamedTuple):
    """Tags at the very edges are set aside, unless they pair with tags inside."""

    opening: str
    text: str
    closing: str
    spans: list[Span]  # those in `text`

    @classmethod
    def of(cls, text: str, spans: Sequence[Span]) -> "Sentence":
        if not spans:
            return cls("", text, "", [])
        start, end = _inside_outer_tags(text, [each for each in spans if each.kind == "tag"])
        core = text[start:end].strip()
        start = text.index(core, start)
        inside = (each for each in spans if start <= each.start < end)
        moved = [each._replace(start=each.start - start, end=each.end - start) for each in inside]
        return cls(text[:start], core, text[start + len(core) :], moved)

    @property
    def bare(self) -> str:
        """The text with its spans blanked out."""
        return blanked(self.text, self.spans)

    def around(self, translation: str) -> str:
        return self.opening + translation + self.closing

    def touches(self, span: Span, side: int, pattern: str) -> bool:
        position = span.end if side == AFTER else span.start - 1
        return position >= 0 and bool(re.match(pattern, self.text[position : position + 1]))


def _inside_outer_tags(text: str, tags: Sequence[Span]) -> tuple[int, int]:
    start, end, first, last = 0, len(text), 0, len(tags)
    while first < last and not text[start : tags[first].start].strip():
        start, first = tags[first].end, first + 1
    while first < last and not text[tags[last - 1].end : end].strip():
        end, last = tags[last - 1].start, last - 1
    alone = {(each.tag_name, each.opens) for each in unpaired(tags[first:last])}
    starts = [x.start for x in tags[:first] if x.opens and (x.tag_name, False) in alone]
    ends = [x.end for x in tags[last:] if x.closes and (x.tag_name, True) in alone]
    return min(starts, default=start), max(ends, default=end)
