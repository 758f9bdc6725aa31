"""A source sentence, with the spans that must come through."""

import re
from typing import NamedTuple

from adaptmt.data.spans import Span, blanked

BEFORE, AFTER = SIDES = 0, 1


class Sentence(NamedTuple):
    text: str
    spans: list[Span]

    @property
    def bare(self) -> str:
        """The text with its spans blanked out."""
        return blanked(self.text, self.spans)

    def touches(self, span: Span, side: int, pattern: str) -> bool:
        position = span.end if side == AFTER else span.start - 1
        return position >= 0 and bool(re.match(pattern, self.text[position : position + 1]))
