"""The parts of a line that are translated apart: cells, blocks, and the branches of a message."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from adaptmt.data.formatting import FORMATTING, is_a_break
from adaptmt.data.normalising import normalised
from adaptmt.data.spans import BRACES, COUNT, MESSAGE_START, Span, blanked, markup_in, replaced

BLOCK_ELEMENTS = {"p", "div", "li", "ul", "ol", "dl", "dt", "dd", "table", "tr", "td", "th", "hr"}
BLOCK_ELEMENTS |= {"title", "caption", "blockquote", "option", *(f"h{n}" for n in range(1, 7))}
# The number that the model is shown for each plural category.
COUNTS, OTHER_COUNT = {"one": 1, "=1": 1, "two": 2, "=2": 2, "few": 3}, 27

_BRANCH = re.compile(rf"([\w=-]+)\s*({BRACES})")
_ELSE = re.compile(r"\W+(?:else|elif|elsif|elseif|when|case|empty|plural)\b|\{\{\^")
_LABEL = re.compile(
    r"[-*\u2013\u2014\u2022]|\(?[\d.]+\)?|\(?\w{1,4}[.)]"
)  # a bullet or the number of an item

Translate = Callable[[str], str]


def tidied(line: str) -> str:
    """Normalise a line, but keep its tabs and its no-break spaces."""
    cells = [normalised(each, is_target=True) for each in line.split("\t")]
    return "\t".join(cells) if any(cells) else ""


def rebuilt(line: str, translate: Translate) -> str:
    """Return the line with `translate` applied to each of its texts."""
    return "\t".join(_cell(each, translate) for each in line.split("\t"))


def texts_in(line: str) -> list[str]:
    texts = list[str]()
    rebuilt(line, lambda text: texts.append(text) or text)  # type: ignore[func-returns-value]
    return texts


def _cell(cell: str, translate: Translate) -> str:
    spans = markup_in(cell)
    edges = [0, *(at for each in _dividers(cell, spans) for at in each), len(cell)]
    parts = (cell[start:end] for start, end in pairwise(edges))
    return "".join(x if n % 2 else _text(x, translate) for n, x in enumerate(parts))


def _text(part: str, translate: Translate) -> str:
    """The spaces around a text stay. A message in it is a span, whose branches are texts too."""
    if not (text := part.strip()):
        return part
    translation = translate(text)
    if messages := [each.text for each in markup_in(text) if each.kind == "message"]:
        translation = _quoted(translation, text)
        for message in dict.fromkeys(messages):
            translation = translation.replace(message, _message(message, translate))
    return part.replace(text, translation, 1)


def _dividers(cell: str, spans: list[Span]) -> Iterator[tuple[int, int]]:
    """Yield the tags and statements at which one text ends and another may begin."""
    formatting = [each for each in spans if each.kind in FORMATTING]
    bare, start = blanked(cell, formatting, "\n"), 0
    has_branches = any(_ELSE.match(each.text) for each in formatting if each.kind == "statement")
    for span in formatting:
        before = bare[max(start, span.start - 200) : span.start].replace("\n", "")
        after = bare[span.end : span.end + 2]
        if span.kind == "statement":
            divides = has_branches or after.strip()[:1].isupper()
        else:
            divides = span.name in BLOCK_ELEMENTS or _parts_texts(span, before, after)
        if divides:
            start = span.end
            yield span.start, span.end


def _parts_texts(tag: Span, before: str, after: str) -> bool:
    """`Home</a><a>About` has two texts, and so has a bullet with a tab's tag and its item."""
    if tag.name == "br":
        return after[:1].isupper()
    if not (before[-1:].strip() and after[:1].isalpha()):
        return False
    ends = (
        before[-1].islower()
        or before[-1] in ".:!?)"
        or (before[-1].isdigit() and after[1:].islower())
    )
    starts_anew = ends and after[0].isupper()
    return bool(starts_anew or (is_a_break(tag) and _LABEL.fullmatch(before)))


def _message(message: str, translate: Translate) -> str:
    start = len(head := re.findall(MESSAGE_START, message)[0])
    is_plural, changes = not re.search(r"select\s*,$", head), []
    for branch in _BRANCH.finditer(message, start):
        source, count = branch[2][1:-1], f"{COUNT}{COUNTS.get(branch[1], OTHER_COUNT)}{COUNT}"
        text = _with_counts(source, count) if is_plural else source
        translation = _quoted(_cell(text, translate), source).replace(count, "#")
        changes.append((*branch.span(2), f"{{{translation}}}"))
    return replaced(message, changes)


def _with_counts(branch: str, count: str) -> str:
    """A `#` in a select inside the branch is the same number, but one in a plural is its own."""
    others = [x for x in markup_in(branch) if not re.match(r"\{[^,]*,\s*select\s*,", x.text)]
    return replaced(branch, ((*x.span(), count) for x in re.finditer("#", blanked(branch, others))))


def _quoted(translation: str, source: str) -> str:
    """To ICU an apostrophe before a brace begins a quotation, unless it is doubled."""
    return (
        translation if "'{" in source else re.sub(rf"(?<!')'(?=[{{}}{COUNT}]|$)", "''", translation)
    )
