"""The parts of a line that must come through translation as they are."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Kind = Literal["tag", "positional", "placeholder", "address", "characters"]

_CONVERSION = r"[-+#0]{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|[Lz])?[sdiufxXeEgGcop@]"
_ATTRIBUTE = r"""\s+[\w:.@-]+(?:\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+))"""
_URL_CHARACTER = (
    r"""[^\s<>"()\[\]\u00ab\u00bb\u2018-\u201f\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef]"""
)
_PATTERNS: dict[Kind, str] = {
    # An attribute needs a value, or `a <b and c> d` would be a tag.
    "tag": rf"</?\w[\w:.-]*(?:(?:{_ATTRIBUTE})(?:{_ATTRIBUTE}?)*)?\s*/?>",
    "address": rf"\b(?:[a-z]{{3,8}}://|www\.|mailto:)(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*\))+"
    r"(?<![.,;:!?'])|(?<![\w.+-])[\w.+-]{1,64}@[A-Za-z\d-]+(?:\.[A-Za-z\d-]+)+"
    rf"|\b[A-Z]:\\{_URL_CHARACTER}+(?<![.,;:!?'])",
    # These take their values in order, so they must keep it.
    "positional": rf"(?<![\d%])%{_CONVERSION}(?![a-z]{{3}})|\{{(?::[^{{}}\s]*)?\}}",
    "placeholder": rf"%(?:\d+\$|\(\w+\)){_CONVERSION}|%[A-Z_]{{2,}}%|(?<!\d)%L?[1-9](?!\d)|%%"
    r"|\$?\{\{[^{}]*\}\}|[$%]?\{[\w.\[\]$-]+(?:[:!][^{}\s]*|(?:, ?\w+){1,2})?\}"
    r"|\\[nrt]|&(?!amp|apos|quot)(?:[A-Za-z]{2,10}|#\d{2,6}|#x[\dA-Fa-f]{2,5});",
}
_MARKUP = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_MAY_HOLD_MARKUP = re.compile(r"[<%{\\&@]|://|www\.")
_TAG_NAME = re.compile(r"</?([\w:.-]+)")


class Span(NamedTuple):
    start: int
    end: int
    text: str
    kind: Kind

    @property
    def closes(self) -> bool:
        return self.kind == "tag" and self.text.startswith("</")

    @property
    def opens(self) -> bool:
        return self.kind == "tag" and not self.closes and not self.text.endswith("/>")

    @property
    def tag_name(self) -> str | None:
        return found[1] if self.kind == "tag" and (found := _TAG_NAME.match(self.text)) else None


def markup_in(line: str) -> list[Span]:
    """Return tags, placeholders, URLs, e-mail addresses and Windows paths, in order."""
    if not _MAY_HOLD_MARKUP.search(line):
        return []
    return [Span(*each.span(), each[0], each.lastgroup) for each in _MARKUP.finditer(line)]  # type: ignore[arg-type]


def unpaired(spans: Iterable[Span]) -> list[Span]:
    """Return the tags that are left once all that nest properly have cancelled out."""
    left: list[Span] = []
    for span in (each for each in spans if each.opens or each.closes):
        if span.closes and left and left[-1].opens and left[-1].tag_name == span.tag_name:
            left.pop()
        else:
            left.append(span)
    return left


def blanked(text: str, spans: Iterable[Span], fill: str = " ") -> str:
    return replaced(text, ((each.start, each.end, fill * len(each.text)) for each in spans))


def replaced(text: str, changes: Iterable[tuple[int, int, str]]) -> str:
    """Each change is a start, an end, and what goes there. They are in order."""
    parts, position = [], 0
    for start, end, new in changes:
        parts += [text[position:start], new]
        position = end
    return "".join([*parts, text[position:]])
