"""TSV and CSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any

from adaptmt.data.formats.columns import (
    HEAD_ROWS,
    Row,
    find_header,
    header_to_fill,
    to_fill_without_header,
    without_header,
)
from adaptmt.data.formats.document import Original, Translate
from adaptmt.data.formats.formulas import as_text, unguarded
from adaptmt.data.formats.inline import translated_text
from adaptmt.data.formats.unit import MALFORMED, Sides, Unit
from adaptmt.data.lines import lines_of
from adaptmt.data.spans import replaced
from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require

DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}


class _Table:
    def __init__(self, file: UserFile, sides: Sides, usual: str, is_to_fill: bool = False) -> None:
        """The delimiter is the one that makes a header, or else two columns."""
        self._file, heads = file, {}
        for self.delimiter in dict.fromkeys([usual, *DELIMITERS]):
            heads[self.delimiter] = head = _head(self.rows())
            if header := find_header(head, sides, str(file)):
                self.header = header
                return
        # Uncut, `en;note` would pass for a variety of English.
        self.delimiter = max(heads, key=lambda x: min((len(y) for _, y in heads[x][:2]), default=0))
        if is_to_fill and (header := header_to_fill(heads[self.delimiter], sides, str(file))):
            self.header = header
            return
        fitting = [each for each, head in heads.items() if usual != "\t" and _has_two_columns(head)]
        names = [DELIMITERS[each] for each in fitting]
        require(
            len(fitting) < 2,
            f"{file}: its columns could be divided by {' or '.join(names)}. "
            f"Add a header such as {sides.src}{usual}{sides.tgt}.",
        )
        self.delimiter = fitting[0] if fitting else usual
        if not heads[self.delimiter]:
            next(self.rows(), None)  # says why, if the first row is at fault
        otherwise = to_fill_without_header if is_to_fill else without_header
        self.header = otherwise(heads[self.delimiter], sides, str(file))

    @property
    def is_quoted(self) -> bool:
        return self.delimiter != "\t" or self._has_quoted_cells

    @cached_property
    def _has_quoted_cells(self) -> bool:
        return _has_quoted_cells(self._file)  # it may read the whole file

    def rows(self) -> Iterator[Row]:
        if self.is_quoted:
            return _quoted_rows(lines_of(self._file), self.delimiter, str(self._file))
        return ((number, line.split("\t")) for number, line in enumerate(lines_of(self._file), 1))

    def fault_of(self, row: Row) -> str | None:
        """A delimiter inside a segment would cut it short, or move text into the wrong column."""
        (number, cells), width = row, len(self.header.cells)
        if len(cells) > width and number > self.header.row and "".join(cells[width:]).strip():
            return (
                f"{self._file}, line {number}: has {len(cells)} cells, and the table has {width}. "
                f"Is there a {DELIMITERS[self.delimiter]} inside a segment?"
            )
        return None


def read(usual: str, file: UserFile, sides: Sides) -> Iterator[Unit]:
    table = _Table(file, sides, usual)
    width, faults = len(table.header.cells), dict[int, str]()

    def sound_rows() -> Iterator[Row]:
        for row in table.rows():
            if len(row[1]) > width and (fault := table.fault_of(row)):
                faults[row[0]] = fault
                yield row[0], ()
            else:
                yield row

    for unit in table.header.units(sound_rows()):
        if faults:
            yield Unit(unit.line, faults.pop(unit.line), "", MALFORMED)
        elif unit.tgt.startswith("'"):
            yield Unit(unit.line, *unguarded(unit.src, unit.tgt), unit.flaw)
        else:
            yield unit


def translate_file(usual: str, file: UserFile, sides: Sides, translate: Translate) -> bytes:
    original, table = Original(file), _Table(file, sides, usual, is_to_fill=True)
    header, text, rows = table.header, original.text, list(table.rows())
    if fault := next(filter(None, map(table.fault_of, rows)), None):
        raise AdaptmtError(fault)
    filled = {header.row: sides.tgt} if header.lacks_target else {}
    for number, source in header.untranslated(rows):
        filled[number] = as_text(translated_text([source], translate, f"line {number}"))
    if header.lacks_target:
        filled = {
            number: "" for number, cells in rows if number > header.row and any(cells)
        } | filled
    delimiter, changes = re.escape(table.delimiter), []
    quoted = r' *"(?:[^"]++|"")*+" *|' * table.is_quoted
    cell = re.compile(rf"{quoted}(?:(?!{delimiter}|\r?{original.line_end[-1]}).)*")
    for number, translation in sorted(filled.items()):
        cells: list[Any] = [cell.match(text, original.line_starts[number - 1])]
        while text.startswith(table.delimiter, cells[-1].end()):
            cells.append(cell.match(text, cells[-1].end() + 1))
        source, target = (cells[min(each, len(cells) - 1)] for each in header.columns)
        # A spreadsheet that splits at another sign would find a formula after it.
        if table.is_quoted and (source[0].startswith('"') or re.search('[,;\t|"\n]', translation)):
            translation = '"{}"'.format(translation.replace('"', '""'))
        missing = table.delimiter * (header.columns[1] + 1 - len(cells))
        changes.append(
            (target.end() if missing else target.start(), target.end(), missing + translation)
        )
    return original.saved(replaced(text, changes))


read_tsv, read_csv = partial(read, "\t"), partial(read, ",")
translate_tsv, translate_csv = partial(translate_file, "\t"), partial(translate_file, ",")


def _has_two_columns(head: list[Row]) -> bool:
    """Some rows, such as a title, may have one cell."""
    widths = [len(cells) for _, cells in head]
    return set(widths) <= {1, 2} and widths.count(2) > len(widths) / 2


def _head(rows: Iterator[Row]) -> list[Row]:
    head: list[Row] = []
    with suppress(_QuotingError):  # perhaps only with this delimiter
        head.extend(islice((x for x in rows if any(x[1])), HEAD_ROWS))
    return head


class _QuotingError(AdaptmtError):
    pass


def _quoted_rows(lines: Iterable[str], delimiter: str, name: str) -> Iterator[Row]:
    ended = (f"{line.rstrip(' ')}\n" for line in lines)
    reader, number = csv.reader(ended, delimiter=delimiter, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise _QuotingError(
            f"{name}, line {number}: a quoted cell does not close where it should ({error}). "
            "Double the quote marks inside it."
        ) from None


def _has_quoted_cells(file: UserFile) -> bool:
    """In TSV a quote mark is text, unless the whole file shows that a spreadsheet put it there."""
    raw: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines_of(file):
            raw.append(line)
            yield line

    if not any('"' in block for block in file.text()):
        return False
    has_needed, all_quoted, by_comma, commas = False, True, True, 0
    try:
        for _, cells in _quoted_rows(recorded(), "\t", str(file)):
            record = "\n".join(line.rstrip(" ") for line in raw)
            raw.clear()
            for cell in filter(None, cells):
                is_quoted = '"{}"'.format(cell.replace('"', '""')) in record
                if '"' in cell and not is_quoted:
                    return False
                # Stray quote marks in two rows would enclose a tab too.
                needs_quotes = '"' in cell or ("\n" in cell and "\t" not in cell)
                has_needed, all_quoted = has_needed or needs_quotes, all_quoted and is_quoted
                by_comma = by_comma and is_quoted == ("," in cell)  # as Excel does it
                commas += is_quoted
    except _QuotingError:
        return False
    return has_needed or all_quoted or (by_comma and commas > 4)
