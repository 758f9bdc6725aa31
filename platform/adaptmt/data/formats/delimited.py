"""TSV and CSV."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from adaptmt.data.formats.columns import HEAD_ROWS, Header, Row, find_header, without_header
from adaptmt.data.formats.unit import Sides, Unit
from adaptmt.data.lines import lines_of
from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require

DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}


def read(usual: str, file: UserFile, sides: Sides) -> Iterator[Unit]:
    has_quoted_cells = cache(partial(_has_quoted_cells, file))  # it may read the whole file

    def rows(delimiter: str) -> Iterator[Row]:
        if delimiter == "\t" and not has_quoted_cells():
            return ((number, line.split("\t")) for number, line in enumerate(lines_of(file), 1))
        return _quoted_rows(lines_of(file), delimiter, str(file))

    delimiter, header = _shape(file, rows, sides, usual)
    yield from header.units(_no_wider(rows(delimiter), header, delimiter, file))


read_tsv, read_csv = partial(read, "\t"), partial(read, ",")


def _shape(
    file: UserFile, rows: Callable[[str], Iterator[Row]], sides: Sides, usual: str
) -> tuple[str, Header]:
    """The delimiter is the one that makes a header, or else two columns."""
    heads = {}
    for delimiter in dict.fromkeys([usual, *DELIMITERS]):
        heads[delimiter] = head = _head(rows(delimiter))
        if header := find_header(head, sides, str(file)):
            return delimiter, header
    fitting = [each for each, head in heads.items() if usual != "\t" and _has_two_columns(head)]
    require(
        len(fitting) < 2,
        f"{file}: its columns could be divided by {' or '.join(DELIMITERS[x] for x in fitting)}. "
        f"Add a header such as {sides.src}{usual}{sides.tgt}.",
    )
    delimiter = fitting[0] if fitting else usual
    if not heads[delimiter]:
        next(rows(delimiter), None)  # says why, if the first row is at fault
    return delimiter, without_header(heads[delimiter], sides, str(file))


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
    doubled, all_quoted, by_comma, commas = False, True, True, 0
    try:
        for _, cells in _quoted_rows(recorded(), "\t", str(file)):
            record = "\n".join(line.rstrip(" ") for line in raw)
            raw.clear()
            for cell in filter(None, cells):
                is_quoted = '"{}"'.format(cell.replace('"', '""')) in record
                if '"' in cell and not is_quoted:
                    return False
                doubled, all_quoted = doubled or '"' in cell, all_quoted and is_quoted
                by_comma = by_comma and is_quoted == ("," in cell)  # as Excel does it
                commas += is_quoted
    except _QuotingError:
        return False
    return doubled or all_quoted or (by_comma and commas > 4)


def _no_wider(rows: Iterable[Row], header: Header, delimiter: str, file: UserFile) -> Iterator[Row]:
    """A delimiter inside a segment would cut it short, or move text into the wrong column."""
    width = len(header.cells)
    for number, cells in rows:
        if len(cells) > width and number > header.row and "".join(cells[width:]).strip():
            raise AdaptmtError(
                f"{file}, line {number}: has {len(cells)} cells, and the table has {width}. Is "
                f"there a {DELIMITERS[delimiter]} inside a segment?"
            )
        yield number, cells
