"""Which two of a table's columns hold the pairs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from adaptmt.data.formats.unit import NO_HEADER, Sides, Unit, lacking, only_label
from adaptmt.data.locales import TAG, closest, is_language, plain
from adaptmt.errors import AdaptmtError, require

HEAD_ROWS = 30  # with text, among which the header is looked for
ROLES = (  # of each side, the likeliest first
    ("src", "source", "original", "msgid", "input", "term"),
    ("tgt", "target", "trg", "translation", "translated", "msgstr", "reference", "ref", "output"),
)
FILLERS = ("text", "segment", "sentence", "string", "term")
WORD = re.compile(r"[^\W_]+")

Row = tuple[int, Sequence[str]]  # with its number


class Header(NamedTuple):
    row: int  # 0 where the table has none
    cells: Sequence[str]
    columns: tuple[int, int]

    def units(self, rows: Iterable[Row]) -> Iterator[Unit]:
        (first, second), needed = self.columns, max(self.columns) + 1
        for number, cells in rows:
            if len(cells) < needed:
                cells = [*cells, *[""] * needed]
            source, target = cells[first], cells[second]
            if number < self.row:
                if source.strip() and target.strip():
                    yield Unit(number, source, target, NO_HEADER)
            elif not self.row or (source, target) != (self.cells[first], self.cells[second]):
                yield Unit(number, source, target)


def find_header(head: Sequence[Row], sides: Sides, name: str) -> Header | None:
    for number, cells in head:
        if columns := columns_named(cells, sides, f"{name}, line {number}"):
            return Header(number, cells, columns)
    return None


def without_header(head: Sequence[Row], sides: Sides, name: str) -> Header:
    """A table of two columns needs no header, since the source comes first."""
    filled = [(n, [i for i, cell in enumerate(cells) if cell.strip()], cells) for n, cells in head]
    require(bool(filled), f"{name} holds no text.")
    number, columns, cells = next((each for each in filled if len(each[1]) > 1), filled[0])
    names = [cells[column].strip() for column in columns]
    # Half a header, or one of other languages, must not pass for a pair.
    languages = {plain(each) for each in names if is_language(each)}
    labels = [_language(_parsed(each)[1], sides) for each in names]
    ours = sum(any(closest(code, [label]) for code in sides[:2]) for label in labels)
    if len(columns) != 2 or len(languages) == 2 or ours == 1:
        error = lacking(f"{name}, line {number}", sides, (each[:30] for each in names))
        raise AdaptmtError(f"{error} Head two columns {sides.src} and {sides.tgt}.")
    sides.allow_unnamed(name)
    return Header(0, cells[: columns[1] + 1], (columns[0], columns[1]))


def columns_named(names: Sequence[str], sides: Sides, place: str) -> tuple[int, int] | None:
    """Find the columns by language, or else by words such as `source` and `target`."""
    parsed = [_parsed(name) for name in names]
    languages = [_language(rest, sides) for _, rest in parsed]

    def by_language(code: str) -> list[int]:
        found = closest(code, languages)
        return [column for column, each in enumerate(languages) if each in found]

    def by_role(words: Sequence[str]) -> list[int]:
        found = ([i for i, each in enumerate(parsed) if each == (word, "")] for word in words)
        return next(filter(None, found), [])

    named, roles = [by_language(sides.src), by_language(sides.tgt)], list(map(by_role, ROLES))
    mixed = [named[0] or roles[0], named[1] or roles[1]]
    chosen = next((each for each in (named, roles, mixed) if all(each)), None)
    if chosen is None or chosen[0] == chosen[1]:
        return None
    if chosen is roles:
        sides.allow_unnamed(place)
    for code, columns in zip(sides[:2], chosen, strict=True):
        only_label(code, (languages[each] for each in columns), place)
        listed = " and ".join(repr(names[each]) for each in columns)
        require(len(columns) == 1, f"{place}: both {listed} could be {code}. Rename one of them.")
    return chosen[0][0], chosen[1][0]


def _parsed(name: str) -> tuple[str | None, str]:
    """`Source text (en-US)` is the role `source`, and the rest, `en-us`."""
    words = WORD.findall(name.casefold()) if len(name) < 80 else ["?"]
    role = next((word for word in words if word in ROLES[0] + ROLES[1]), None)
    return role, "-".join(word for word in words if word != role and word not in FILLERS)


def _language(rest: str, sides: Sides) -> str:
    """Return a language code, if the rest of a column's name is one or names a language."""
    if TAG.fullmatch(rest):
        # `de la` and `en route` are text.
        subtags = rest.split("-")[1:]
        return rest if all(len(x) in (2, 4) or x.isdigit() for x in subtags) else ""
    return _names(plain(sides.src), plain(sides.tgt)).get(rest, "") if rest else ""


@cache
def _names(*languages: str) -> dict[str, str]:
    """Return the names of the languages and their regions, in English and in each of them."""
    from babel import Locale, localedata

    known = [each for each in localedata.locale_identifiers() if each.split("_")[0] in languages]
    readers = [Locale(each) for each in ("en", *languages) if localedata.exists(each)]
    names = {}
    for code in sorted(known, key=len, reverse=True):
        for reader in readers:
            language, _, region = code.partition("_")
            place = reader.territories.get(region) or reader.scripts.get(region) or region
            for name in {f"{reader.languages.get(language)} {x}" for x in (place, region)}:
                names[_parsed(name)[1]] = code
            names[_parsed(f"{reader.languages.get(language)} {code}")[1]] = code
    return names
