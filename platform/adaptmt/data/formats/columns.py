"""Which two of a table's columns hold the pairs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from adaptmt.data.formats.row_notes import RowNotes
from adaptmt.data.formats.unit import NO_HEADER, Sides, Unit, lacking, only_label
from adaptmt.data.locales import TAG, closest, is_language, plain
from adaptmt.errors import AdaptmtError, require

HEAD_ROWS = 30  # with text, among which the header is looked for
ROLES = (  # of each side, the likeliest first
    ("src", "source", "original", "msgid", "input", "term"),
    ("tgt", "target", "trg", "translation", "translated", "msgstr", "reference", "ref", "output"),
)
FILLERS = ("text", "segment", "sentence", "string", "term")
MOST_HEADER_WORDS = 3
IDENTIFIERS = re.compile(r"(?i)(?:string|resource|message)?[ _]?(?:key|id|identifier|name)")
VALUES = "value", "text", "string", "translation", "message", "content", "label"
WORD = re.compile(r"[^\W_]+")

Row = tuple[int, Sequence[str]]  # with its number


class Header(NamedTuple):
    row: int  # 0 where the table has none
    cells: Sequence[str]
    columns: tuple[int, int]
    notes: RowNotes | None = None

    @property
    def lacks_target(self) -> bool:
        return self.columns[1] >= len(self.cells)

    def units(self, rows: Iterable[Row]) -> Iterator[Unit]:
        (first, second), needed = self.columns, max(self.columns) + 1
        for number, cells in rows:
            if len(cells) < needed:
                cells = [*cells, *[""] * needed]
            unit = Unit(number, source := cells[first], target := cells[second])
            if number < self.row:
                if source.strip() and target.strip():
                    yield unit._replace(flaw=NO_HEADER)
            elif not self.row or (source, target) != (self.cells[first], self.cells[second]):
                yield self.notes.judged(unit, cells) if self.notes else unit

    def untranslated(self, rows: Iterable[Row]) -> Iterator[tuple[int, str]]:
        """Yield the number and the source of each row whose target is to be filled."""
        for number, cells in rows:
            source, target = ("".join(cells[each : each + 1]) for each in self.columns)
            is_open = not self.notes or self.notes.is_to_be_translated(cells)
            if number > self.row and source.strip() and not target.strip() and is_open:
                yield number, source


def find_header(head: Sequence[Row], sides: Sides, name: str) -> Header | None:
    for number, cells in head:
        if columns := columns_named(cells, sides, f"{name}, line {number}"):
            return Header(number, cells, columns, notes_of(cells, columns, sides))
    return None


def header_to_fill(head: Sequence[Row], sides: Sides, name: str) -> Header | None:
    """A table that has only the source's column gets the target's after its last one."""
    if header := find_header(head, sides, name):
        return header
    for number, cells in head:
        found = columns_named([*cells, sides.tgt], sides, f"{name}, line {number}")
        if found and found[1] == len(cells):
            return Header(number, cells, found, notes_of(cells, found, sides))
        if sum(map(bool, cells)) > 1:  # so that it is no title
            break
    return None


def notes_of(names: Sequence[str], columns: tuple[int, int], sides: Sides) -> RowNotes | None:
    notes = RowNotes(names, sides, lambda cell: _language(_parsed(cell)[1], sides))
    if any(_parsed(name)[1] for column in columns for name in names[column : column + 1]):
        notes.columns = {k: x for k, x in notes.columns.items() if not k.endswith("language")}
    return notes if notes.columns else None


def to_fill_without_header(head: Sequence[Row], sides: Sides, name: str) -> Header:
    """The second of two columns may be empty throughout."""
    is_empty = head and all(len(cells) == 2 and not cells[1].strip() for _, cells in head)
    return Header(0, head[0][1], (0, 1)) if is_empty else without_header(head, sides, name)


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
    require(
        not IDENTIFIERS.fullmatch(names[0]) or names[1].casefold() not in VALUES,
        f"{name}, line {number}: the column {names[0]!r} holds identifiers, which are no text. "
        f"Pairs need a column {sides.src} and a column {sides.tgt}.",
    )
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
        return _described(names, sides)
    if chosen is roles and not RowNotes(names, sides, str).names_languages:
        sides.allow_unnamed(place)
    for code, columns in zip(sides[:2], chosen, strict=True):
        only_label(code, (languages[each] for each in columns), place)
        listed = " and ".join(repr(names[each]) for each in columns)
        require(len(columns) == 1, f"{place}: both {listed} could be {code}. Rename one of them.")
    return chosen[0][0], chosen[1][0]


def _described(names: Sequence[str], sides: Sides) -> tuple[int, int] | None:
    """Find columns such as `German wording` and `English wording`, which differ only so."""
    columns: dict[tuple[str, tuple[str, ...]], int] = {}
    for column, name in enumerate(names):
        words = WORD.findall(name.casefold()) if len(name) < 80 else []
        for word in words if 1 < len(words) <= MOST_HEADER_WORDS else ():
            if len(word) > 3 and (language := _language(word, sides)):
                columns[plain(language), tuple(each for each in words if each != word)] = column
    source, target = plain(sides.src), plain(sides.tgt)
    both = (rest for x, rest in columns if x == source != target and (target, rest) in columns)
    return next(((columns[source, each], columns[target, each]) for each in both), None)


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
