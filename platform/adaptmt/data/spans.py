"""The parts of a line that must come through translation as they are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Literal, NamedTuple

Kind = Literal[
    "message",  # ICU's plural and select, whose branches are translated apart
    "count",  # the number that `#` stands for in such a branch
    "statement",  # of a template, or a comment
    "code",
    "tag",
    "direction",
    "footnote",
    "address",
    "positional",
    "placeholder",
    "characters",
]

COUNT = "\ufdd4"  # stands on both sides of a count. Unicode keeps this character for such uses
CODE_ELEMENTS = {"code", "kbd", "samp", "var", "tt", "pre", "script", "style"}
CODE_ELEMENTS |= {"codeph", "codeblock", "filepath", "cmdname", "apiname"}  # of DITA
VOID_ELEMENTS = {"br", "hr", "img", "input", "wbr", "meta", "link", "col", "area", "embed"}
ISOLATES, EMBEDDINGS = "\u2066\u2067\u2068\u2069", "\u202a\u202b\u202d\u202e\u202c"  # the last ends
DIRECTION_MARKS = f"{ISOLATES}{EMBEDDINGS}\u200e\u200f\u061c"
MOST_NESTED_BRACES = 8

_CONVERSION = r"[-+#0]{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|[Lz])?[sdiufxXeEgGcop@]"
_ATTRIBUTE = r"""\s+[\w:.@#-]+(?:\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+))?"""
_URL_CHARACTER = (
    r"""[^\s<>"`()\[\]\u00ab\u00bb\u2018-\u202e\u2066-\u2069\u3000-\u30ff\u4e00-\u9fff"""
    r"\uff00-\uffef]"
)
_NAME = r"[\w$~%.+-]++"  # of a file or a folder, or one word of that
# A folder's name may have spaces, since a backslash shows where it ends. The last name goes on only
# to a word with a file's ending, or over capitalised words.
_PATH = (
    rf"(?:\b[A-Z]:|(?<!\\)\\\\[\w.$-]+|%[A-Za-z_]+%)\\(?:{_NAME}(?: \(?{_NAME}\)?){{0,4}}\\)*+"
    r"(?:[\w$~%.+*-]+(?: [A-Z][\w-]*)*(?: [\w-]+(?=\.\w{1,4}\b))?[\w.]*(?<!\.))?"
)
BRACES = reduce(
    lambda inner, _: rf"\{{(?:[^{{}}]++|{inner})*+\}}", range(MOST_NESTED_BRACES), "(?!)"
)
MESSAGE_START = r"\{\s*[\w.]+\s*,\s*(?:plural|selectordinal|select)\s*,"
_PATTERNS: dict[Kind, str] = {
    "message": f"(?={MESSAGE_START}){BRACES}",
    "count": rf"{COUNT}\d+{COUNT}",
    "statement": r"\{%.{0,500}?%\}|\{#.{0,500}?#\}|\{\{(?:[#/^!][^{}]*|\s*else\s*)\}\}"
    r"|<%[^=].{0,500}?%>|<!--.{0,500}?-->",
    "code": r"(?<![\w`])(?:``[^`].{0,500}?``|`[^`]{1,500}`)(?![\w`])",
    "tag": rf"</?\w[\w:.-]*+(?:{_ATTRIBUTE})*\s*/?>",
    "direction": f"[{DIRECTION_MARKS}]",
    "address": rf"\b(?:[a-z]{{3,8}}://|www\.|mailto:)(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*\))+"
    r"(?<![.,;:!?'])|(?<![\w.+-])[\w.+-]{1,64}@[A-Za-z\d-]+(?:\.[A-Za-z\d-]+)+"
    rf"|{_PATH}|(?<![^\s(\"'>])(?:[~.]/|/[a-z]+/|--[a-z])[\w./=-]*[\w/]"
    r"|(?<![\w$-])(?:[a-z][a-z\d]*+|[A-Z][A-Z\d]++)(?:_[A-Za-z\d]++)+(?:\.[a-z]{1,4}\b)?",
    "placeholder": r"%[A-Za-z_](?:[\w.]{3,60}%|\w{1,2}%(?![%\w]))"
    rf"|%(?:\d+\$|\(\w+\)){_CONVERSION}(?:%%)?|(?<!\d)%L?[1-9](?![\d.]*[dfs]\b|\d)|%%"
    r"|\$?\{\{\{?[^{}]*\}\}\}?|[$%#]?\{[^{}:][^{}]{0,80}\}|<%=.{0,500}?%>"
    r"|(?<!\w)\$(?:t?\([^()]{1,80}\)|[A-Za-z_]\w*\$?)"
    r"|\\[nrt]|&(?:amp;(?=#?\w+;))?(?!(?:amp|apos|quot);)"
    r"(?:[A-Za-z]{2,10}|#\d{2,6}|#x[\dA-Fa-f]{2,5});",
    # These take their values in order, so they must keep it.
    "positional": rf"(?<!\d)%{_CONVERSION}(?![a-z]{{3}})(?:%%)?|\{{(?::[^{{}}\s]*)?\}}",
}
_MARKUP = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_MAY_HOLD_MARKUP = re.compile(rf"[<%{{\\&@$`_/{COUNT}{DIRECTION_MARKS}]|--|www\.")
_TAG_NAME = re.compile(r"</?([\w:.-]+)")
_ONLY_WORDS = re.compile(r"<\w+(?:\s+\w+)+\s*>")
_BOOLEAN_ATTRIBUTE = re.compile(
    r"\s(?:disabled|checked|selected|required|readonly|hidden|multiple|autofocus|controls|download"
    r"|open|novalidate|async|defer|reversed|contenteditable|allowfullscreen)\b"
)
_NOT_TO_TRANSLATE = re.compile(r"""\stranslate\s*=\s*["']?no\b|\sclass\s*=[^=]*\bnotranslate\b""")


class Span(NamedTuple):
    start: int
    end: int
    text: str
    kind: Kind

    @property
    def name(self) -> str | None:
        """The name that a tag or a direction mark shares with its partner."""
        if self.kind == "direction":
            return next((each for each in (ISOLATES, EMBEDDINGS) if self.text in each), None)
        return found[1] if self.kind == "tag" and (found := _TAG_NAME.match(self.text)) else None

    @property
    def closes(self) -> bool:
        if self.kind == "direction":
            return self.text in (ISOLATES[-1], EMBEDDINGS[-1])
        return self.kind == "tag" and self.text.startswith("</")

    @property
    def opens(self) -> bool:
        return bool(self.name) and not (self.closes or self.text.endswith("/>"))


def markup_in(line: str) -> list[Span]:
    """Return tags, placeholders, code and addresses, in order."""
    if not _MAY_HOLD_MARKUP.search(line):
        return []
    spans = [Span(*each.span(), each[0], each.lastgroup) for each in _MARKUP.finditer(line)]  # type: ignore[arg-type]
    return list(_with_code_elements(line, spans)) if "<" in line else spans


def _with_code_elements(line: str, spans: Sequence[Span]) -> Iterator[Span]:
    """An element that is not to be translated becomes one span, with all that it holds."""
    partners, end = partners_of(spans), 0
    for span in spans:
        # In `a <b and c> d` nothing is a tag.
        is_prose = _ONLY_WORDS.fullmatch(span.text) and not _BOOLEAN_ATTRIBUTE.search(span.text)
        if span.start < end or (is_prose and span not in partners):
            continue
        if span in partners and (span.name in CODE_ELEMENTS or _NOT_TO_TRANSLATE.search(span.text)):
            end = partners[span].end
            yield Span(span.start, end, line[span.start : end], "code")
        else:
            yield span


def partners_of(spans: Iterable[Span]) -> dict[Span, Span]:
    """Return the closing tag of each opening one that has it, whether or not they nest properly."""
    waiting, partners = defaultdict[str | None, list[Span]](list), {}
    for span in spans:
        if span.opens:
            waiting[span.name].append(span)
        elif span.closes and waiting[span.name]:
            partners[waiting[span.name].pop()] = span
    return partners


def nested_pairs(spans: Sequence[Span]) -> dict[Span, Span]:
    """Return the closing tag of each opening one, if all the tags between them nest properly."""
    partners, left, pairs = partners_of(spans), list[Span](), {}
    for span in spans:
        if left and partners.get(left[-1]) == span:
            pairs[left.pop()] = span
        elif span.closes or (span.opens and (span in partners or span.name not in VOID_ELEMENTS)):
            left.append(span)
    return pairs


def blanked(text: str, spans: Iterable[Span], fill: str = " ") -> str:
    return replaced(text, ((each.start, each.end, fill * len(each.text)) for each in spans))


def replaced(text: str, changes: Iterable[tuple[int, int, str]]) -> str:
    """Each change is a start, an end, and what goes there. They are in order."""
    parts, position = [], 0
    for start, end, new in changes:
        parts += [text[position:start], new]
        position = end
    return "".join([*parts, text[position:]])
