"""Taking the formatting out of a sentence, so that a model learns and translates plain text."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from adaptmt.data.spans import DIRECTION_MARKS, Span, markup_in, nested_pairs, partners_of, replaced

FORMATTING = "tag", "direction", "statement"
# These never stand for a word. The last five are halves of pairs in XLIFF.
LAYOUT_ELEMENTS = {"br", "hr", "wbr", "bx", "ex", "it", "sc", "ec"}
INSIDE_WORDS = LAYOUT_ELEMENTS - {"br", "hr"}

_INVISIBLE = "\u00ad\u200b\u2060"  # soft hyphens and the like, which only say where lines may break
_HIDDEN = re.compile(rf"[{_INVISIBLE}]|(?<=&)amp;(?!#?\w+;)")
_MAY_BE_FORMATTED = re.compile(rf"[<{_INVISIBLE}{DIRECTION_MARKS}]|&amp;|\{{[%#{{]")
_BEFORE_A_FOOTNOTE = re.compile(r"[^\W\d_]{4}$|[^\W\d_][.,;:!?)]$")
_FOOTNOTE = re.compile(r"[\d*\u2020\u2021()\[\],]{1,5}")


class Mark(NamedTuple):
    """A formatting tag, a direction mark or a template's statement."""

    at: int  # in the plain text
    span: Span
    is_glued: tuple[bool, bool]  # to what came before it and after it, with no space between


class Formatted(NamedTuple):
    opening: str  # the tags at the very edges, unless they pair with tags inside
    text: str
    closing: str
    marks: list[Mark]


def without_formatting(sentence: str) -> str:
    return formatted(sentence).text


def formatted(sentence: str) -> Formatted:
    if not _MAY_BE_FORMATTED.search(sentence):
        return Formatted("", sentence, "", [])
    tags = formatting_in(sentence)
    start, end = _inside_outer_tags(sentence, tags)
    text, marks, position = "", [], start
    for tag in [*(each for each in tags if start <= each.start < end), None]:
        piece = re.sub(" +", " ", _HIDDEN.sub("", sentence[position : tag.start if tag else end]))
        text += piece if text[-1:].strip() else piece.lstrip()
        if tag:
            before, after = sentence[tag.start - 1 : tag.start], sentence[tag.end : tag.end + 1]
            marks.append(Mark(len(text), tag, (bool(before.strip()), bool(after.strip()))))
            text += " " * (is_a_break(tag) and after.isalnum() and bool(text[-1:].strip()))
            position = tag.end
    text = text.rstrip()
    marks = [each._replace(at=min(each.at, len(text))) for each in marks]
    return Formatted(sentence[:start], text, sentence[end:], marks)


def is_a_break(tag: Span) -> bool:
    """Tell whether a tag keeps the words on its two sides apart."""
    is_empty = tag.text.endswith("/>") or tag.name in LAYOUT_ELEMENTS
    return tag.kind == "footnote" or (is_empty and tag.name not in INSIDE_WORDS)


def formatting_in(sentence: str) -> list[Span]:
    """Return the spans that are formatting, and so not the tags that stand for a word."""
    tags = [each for each in markup_in(sentence) if each.kind in FORMATTING]
    bare, partners = replaced(sentence, ((x.start, x.end, "") for x in tags)), partners_of(tags)
    removed = accumulate((len(each.text) for each in tags), initial=0)
    places = {tag: tag.start - count for tag, count in zip(tags, removed, strict=False)}

    def is_a_word(tag: Span) -> bool:
        # An opening tag may be one, as in "Press <Enter>", if it cannot upset the others' nesting.
        is_alone = (
            tag.text.endswith("/>") or tag.name == "img" or not (has_closers or " " in tag.text)
        )
        could_be = tag.kind == "tag" and is_alone and tag.name not in LAYOUT_ELEMENTS
        return could_be and _is_a_gap(bare, places[tag])

    has_closers = any(each.closes for each in tags)
    return list(_with_footnotes(sentence, [x for x in tags if not is_a_word(x)], partners))


def _is_a_gap(text: str, at: int) -> bool:
    """Tell whether a word is missing here, as in "Hello , welcome" and " has been deleted"."""
    before, after = text[max(at - 2, 0) : at], text[at : at + 2]
    if not before.strip():
        return bool(re.match(r"[ ,'][^\W\d_]|, ", after)) and not after[1].isupper()
    if not after.strip():
        return bool(re.fullmatch(r"[^.!?;] ", before))
    return (
        bool(re.match(r"[ (\[\"'\u00ab\u2018\u201c\u201e]", before[-1])) and not after[0].isalnum()
    )


def _with_footnotes(text: str, tags: Sequence[Span], partners: dict[Span, Span]) -> Iterator[Span]:
    """A raised number after a word is no part of that word, so it joins its tags as one span."""
    end = 0
    for tag in (each for each in tags if each.start >= end):
        last = partners.get(tag)
        if (
            last
            and _FOOTNOTE.fullmatch(text, tag.end, last.start)
            and _BEFORE_A_FOOTNOTE.search(text[max(tag.start - 4, 0) : tag.start])
        ):
            yield Span(tag.start, end := last.end, text[tag.start : end], "footnote")
        else:
            yield tag


def _inside_outer_tags(text: str, tags: Sequence[Span]) -> tuple[int, int]:
    start, end, first, last = 0, len(text), 0, len(tags)
    while first < last and not text[start : tags[first].start].strip():
        start, first = tags[first].end, first + 1
    while first < last and not text[tags[last - 1].end : end].strip():
        end, last = tags[last - 1].start, last - 1
    start += len(core := text[start:end]) - len(core.lstrip())
    end = start + len(core.strip())
    pairs = nested_pairs(tags).items()
    starts = [x.start for x, y in pairs if x.start < start <= y.start < end]
    ends = [y.end for x, y in pairs if start <= x.start < end <= y.start]
    return min(starts, default=start), max(ends, default=end)
