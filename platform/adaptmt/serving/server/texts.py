"""From a request's texts to their segments, and from the segments' translations to a reply."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from adaptmt.data.formats.document import Check, Numbered, Translate
from adaptmt.data.formats.html_pages import Page
from adaptmt.data.formats.unit import Sides
from adaptmt.data.lines import MAX_LINE_CHARACTERS
from adaptmt.serving.review import BROKEN
from adaptmt.serving.server.limits import MAX_SEGMENTS, refuse_unless
from adaptmt.serving.server.messages import Translated

_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")  # without the spaces around it


class Texts:
    def __init__(self, texts: Sequence[str], sides: Sides, is_html: bool) -> None:
        self._texts, self._sides, self._is_html = texts, sides, is_html

    def segments(self) -> list[str]:
        found = dict[str, None]()

        def collect(text: str, place: str, is_sound: Check = bool) -> str:
            found[text] = None
            message = f"a request takes at most {MAX_SEGMENTS:,} segments."
            refuse_unless(len(found) <= MAX_SEGMENTS, 413, message)
            message = f"a segment is longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
            refuse_unless(len(text) <= MAX_LINE_CHARACTERS, 413, message)
            return text

        for each in self._texts:
            self._rewritten(each, collect)
        return list(found)

    def replies(self, found: Mapping[str, Translated]) -> list[dict[str, Any]]:
        return [self._reply(each, found) for each in self._texts]

    def _reply(self, whole: str, found: Mapping[str, Translated]) -> dict[str, Any]:
        """The match of a text is the lowest of its segments' matches."""
        flags, matches = list[tuple[str, str]](), list[int]()

        def substitute(text: str, place: str, is_sound: Check = bool) -> str:
            is_usable = is_sound(found[text].text)
            flags.extend([*found[text].flags, *[("span", BROKEN)] * (not is_usable)])
            matches.append(found[text].match or 0)
            return found[text].text if is_usable else text

        return {
            "translatedText": self._rewritten(whole, substitute),
            "flags": [{"kind": kind, "reason": reason} for kind, reason in flags],
            "match": min(matches, default=0) or None,
        }

    def _rewritten(self, text: str, translate: Translate) -> str:
        if self._is_html:
            return Page(Numbered("q", text), self._sides, translate).translated(0, len(text))
        return _LINE.sub(lambda line: translate(line[0], ""), text)
