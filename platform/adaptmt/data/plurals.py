"""The plural forms that a target language needs, by Unicode's CLDR or by a catalogue's own rule."""

import re
from collections.abc import Callable, Hashable
from functools import cache

from adaptmt.data.formats.inline import Code, Kind, Piece, Pieces
from adaptmt.data.locales import locale_of
from adaptmt.data.spans import BRACES, COUNT

CATEGORIES = "zero", "one", "two", "few", "many", "other"
TRIED = range(200)  # every rule repeats itself after a hundred

_NUMBER = re.compile(
    r"%(?:\d\$)?(?:l{0,2}|[zj])[diu]|%\((?:count|num|n)\w*\)[ds]|\{\{count\}\}|\{(?:count|num|n)\}"
)
_ICU_PLURAL = re.compile(r"\{\s*[\w.]+\s*,\s*plural\s*,(?:\s*offset:\d+)?")
_ICU_BRANCH = re.compile(rf"(\s*)([\w=]+)(\s*{BRACES})")


def numbers_by_form[Form: Hashable](rule: Callable[[int], Form]) -> dict[Form, list[int]]:
    found: dict[Form, list[int]] = {}
    for number in TRIED:
        found.setdefault(rule(number), []).append(number)
    return found


@cache
def categories_of(language: str) -> dict[str, list[int]]:
    """Return the whole numbers that each serves. In some languages `other` serves none."""
    found = numbers_by_form((locale_of(language) or locale_of("en")).plural_form)
    return {each: found.get(each, []) for each in CATEGORIES if each in found or each == "other"}


def source_of_form(singular: Pieces, plural: Pieces, numbers: list[int], forms: int) -> Pieces:
    """Return what to translate for the form that serves these numbers.

    A singular such as "One file" cannot stand for 21 too. Among several plurals the model must see
    a number, or it could not tell which to write.
    """
    larger = [each for each in numbers if each > 1]
    if 1 in numbers and forms > 1 and (not larger or _counted(singular, 1) != list(singular)):
        return singular
    return _counted(plural, larger[0]) if larger and forms > 2 else plural


def with_categories(text: str, language: str) -> str:
    """Give each ICU plural the branches that the language needs, as copies of its `other`."""
    for start in reversed([each.end() for each in _ICU_PLURAL.finditer(text)]):
        branches = {}
        while branch := _ICU_BRANCH.match(text, start):
            branches[branch[2]], start = branch, branch.end()
        if other := branches.get("other"):
            missing = (x for x in categories_of(language) if x not in {"one", *branches})
            added = "".join(f"{other[1] or ' '}{each}{other[3]}" for each in missing)
            text = text[: other.start()] + added + text[other.start() :]
    return text


def _counted(pieces: Pieces, number: int) -> list[Piece]:
    shown, found = f"{COUNT}{number}{COUNT}", list(pieces)
    for index, piece in enumerate(pieces):
        if isinstance(piece, Code) and any(
            _NUMBER.fullmatch(str(x)) for x in (piece.text, piece.value)
        ):
            found[index] = piece._replace(text=shown)
            break
        if isinstance(piece, str) and (at := _NUMBER.search(piece)):
            code = Code(Kind.VARIABLE, at[0], text=shown)
            found[index : index + 1] = piece[: at.start()], code, piece[at.end() :]
            break
    return found
