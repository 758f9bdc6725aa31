"""A segment as text with inline codes, and its way through the pipeline, which knows only tags."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import Enum, auto
from itertools import count, groupby
from typing import Any, NamedTuple

from adaptmt.data.formats.document import Translate
from adaptmt.data.formatting import formatting_in

WRAPPED_LINE = 40  # characters. A shorter line has not ended for lack of room
_LAYOUT = re.compile(r"\s*[\n\r\t\v\f\x85\u2028\u2029]\s*| {3,}")


class Kind(Enum):
    OPEN = auto()
    CLOSE = auto()
    MARK = auto()  # such as a bookmark, which is no word and keeps none apart
    EMPTY = auto()  # it is a variable where a word is missing, and else a mark
    VARIABLE = auto()
    BREAK = auto()
    WRAP = auto()  # a line break inside a sentence
    DIVIDER = auto()  # the texts on its two sides are translated apart


class Code(NamedTuple):
    kind: Kind
    value: Any  # what its format needs in order to write it again
    key: Hashable = None  # the same in the two halves of a pair, or on the two sides of a unit
    text: str = ""  # how a variable is spelt, or what a protected part says


Piece = str | Code
Pieces = Sequence[Piece]

_TAGS = {
    Kind.OPEN: "<g{}>",
    Kind.CLOSE: "</g{}>",
    Kind.MARK: '<bx id="{}"/>',
    Kind.EMPTY: '<x id="{}"/>',
    Kind.BREAK: '<br id="{}"/>',
    Kind.WRAP: '<wbr id="{}"/>',
    Kind.DIVIDER: "\t",
}


def spelt(pieces: Pieces) -> list[Piece]:
    """Decide which codes are variables, and number those that have no spelling: {1}, {2}."""
    if all(isinstance(x, str) or x.kind not in (Kind.EMPTY, Kind.VARIABLE) for x in pieces):
        return list(pieces)
    tags = list(_tags(pieces))
    text = "".join(tags)
    formatting = {each.text for each in formatting_in(text)}
    names = (name for number in count(1) if (name := f"{{{number}}}") not in text)

    def decided(code: Code, tag: str) -> Code:
        if code.kind is Kind.EMPTY:
            code = code._replace(kind=Kind.MARK if tag in formatting else Kind.VARIABLE)
        is_nameless = code.kind is Kind.VARIABLE and not code.text
        return code._replace(text=next(names)) if is_nameless else code

    return [x if isinstance(x, str) else decided(x, y) for x, y in zip(pieces, tags, strict=True)]


def translated(
    pieces: Pieces,
    translate: Translate,
    place: str,
    is_sound: Callable[[Pieces], bool] = lambda pieces: True,
) -> list[Piece] | None:
    """Return the translation with the same codes, or None if nothing changes.

    White space at the two ends stays, and so do line breaks and tabs.
    """
    if not any(isinstance(each, str) and any(map(str.isalpha, each)) for each in pieces):
        return None
    pieces = spelt(_with_layout(pieces))
    tags = list(_tags(pieces))
    whole = "".join(" " * _is(x, Kind.WRAP) + y for x, y in zip(pieces, tags, strict=True))
    before, text, after = re.fullmatch(r"(\s*)(.*\S)(\s*)", whole, re.DOTALL).groups()  # type: ignore[union-attr]
    codes = [(x, y) for x, y in zip(tags, pieces, strict=True) if isinstance(y, Code)]

    def restored(translation: str) -> list[Piece] | None:
        for entity, character in (("&lt;", "<"), ("&amp;", "&")):  # the pipeline saw it as XML
            translation = translation if entity in text else translation.replace(entity, character)
        found = _with_codes(before + translation + after, codes)
        return found if found and (_nests(found) or not _nests(pieces)) else None

    def check(translation: str) -> bool:
        return (found := restored(translation)) is not None and is_sound(found)

    translation = translate(text, place, check)
    return None if translation == text else restored(translation)


def translated_text(
    pieces: Pieces,
    translate: Translate,
    place: str,
    is_sound: Callable[[str], bool] = lambda _: True,
) -> str:
    """Do the same for pieces whose codes' values are plain text too."""
    return joined(translated(pieces, translate, place, lambda x: is_sound(joined(x))) or pieces)


def joined(pieces: Pieces, escape: Callable[[str], str] = str) -> str:
    return "".join(escape(each) if isinstance(each, str) else each.value for each in pieces)


def _is(piece: Piece, kind: Kind) -> bool:
    return isinstance(piece, Code) and piece.kind is kind


def _merged(pieces: Pieces) -> list[Piece]:
    runs = groupby(filter(None, pieces), lambda each: isinstance(each, str))
    return [x for is_text, run in runs for x in (["".join(map(str, run))] if is_text else run)]


class _Space(str):
    """White space that has become a code, and is text again afterwards."""


def _with_layout(pieces: Pieces) -> list[Piece]:
    found: list[Piece] = []
    for piece in _merged(pieces):
        if isinstance(piece, Code):
            found.append(piece)
            continue
        position = 0
        for space in _LAYOUT.finditer(piece):
            line, following = piece[position : space.start()], piece[space.end() : space.end() + 1]
            goes_on = following.islower() or (len(line) > WRAPPED_LINE and following.isalnum())
            is_open = line[-1:].isalnum() or line.endswith(",")
            wraps = goes_on and is_open and space[0].count("\n") == 1
            found += [line, Code(Kind.WRAP if wraps else Kind.DIVIDER, _Space(space[0]))]
            position = space.end()
        found.append(piece[position:])
    return found


def _tags(pieces: Pieces) -> Iterator[str]:
    """Yield each piece as the pipeline gets it. No tag is one that the text has itself."""
    text = "".join(each for each in pieces if isinstance(each, str))
    taken = set(re.findall(r'(?:</?g|id=")(\d+)', text))
    numbers, opened = (
        (x for x in count(1) if str(x) not in taken),
        defaultdict[Hashable, list[int]](list),
    )
    for piece in pieces:
        if isinstance(piece, str):
            yield piece
        elif piece.kind is Kind.VARIABLE:
            yield piece.text or "{0}"
        else:
            is_partner = piece.kind is Kind.CLOSE and opened[piece.key]
            number = opened[piece.key].pop() if is_partner else next(numbers)
            opened[piece.key] += [number] * (piece.kind is Kind.OPEN)
            yield _TAGS[piece.kind].format(number)


def _with_codes(text: str, codes: Sequence[tuple[str, Code]]) -> list[Piece] | None:
    """Return None if a code is missing. A tag beyond its codes was text in the source too."""
    waiting, found = defaultdict[str, list[Code]](list), list[Piece]()
    for tag, code in reversed(codes):
        waiting[tag].append(code)
    tags = "|".join(map(re.escape, sorted(waiting, key=len, reverse=True))) or "(?!)"
    text = re.sub(r' ?(<wbr id="\d+"/>) ?', lambda x: x[1] if x[1] in waiting else x[0], text)
    for number, part in enumerate(re.split(f"({tags})", text)):
        piece = waiting[part].pop() if number % 2 and waiting[part] else part
        is_space = isinstance(piece, Code) and isinstance(piece.value, _Space)
        found.append(piece.value if is_space else piece)  # type: ignore[union-attr]
    return None if any(waiting.values()) else _merged(found)


def _nests(pieces: Pieces) -> bool:
    keys = []
    for code in (each for each in pieces if isinstance(each, Code)):
        if code.kind is Kind.OPEN:
            keys.append(code.key)
        elif code.kind is Kind.CLOSE and (not keys or keys.pop() != code.key):
            return False
    return not keys
