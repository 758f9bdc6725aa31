"""The table of the segments that a person should check."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from adaptmt.data.formats.formulas import as_text
from adaptmt.errors import require
from adaptmt.storage.files import atomic
from adaptmt.translation.rendering import Flag

ENDINGS = ".csv", ".tsv", ".xlsx"
BROKEN = "its translation would break the file's codes, so it is left as it was"
WIDTHS = 22, 60, 60, 50, 8  # of a workbook's columns, in characters


class Reviewed(NamedTuple):
    text: str
    flags: list[Flag]


class ReviewRow(NamedTuple):
    place: str
    source: str
    translation: str
    reason: str
    match: int | None  # the percentage of the closest stored source, if a datastore has one


def require_table(path: Path) -> None:
    require(path.suffix.lower() in ENDINGS, f"{path}: a review ends in {' or '.join(ENDINGS)}.")


def write_review(path: Path, rows: Sequence[ReviewRow]) -> None:
    table = [ReviewRow._fields, *rows]
    with atomic(path.resolve()) as draft:
        if path.suffix.lower() == ".xlsx":
            return _write_workbook(draft, table)
        text, delimiter = io.StringIO(), "," if path.suffix.lower() == ".csv" else "\t"
        writer = csv.writer(text, delimiter=delimiter, quoting=csv.QUOTE_STRINGS)
        writer.writerows([as_text(x) if isinstance(x, str) else x for x in row] for row in table)
        draft.write_bytes(text.getvalue().encode("utf-8-sig"))  # by which Excel knows UTF-8
    return None


def _write_workbook(path: Path, table: Sequence[Sequence[object]]) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment

    sheet, wrapped = (book := Workbook()).active, Alignment(wrap_text=True, vertical="top")
    for number, row in enumerate(table, 1):
        for column, value in enumerate(row, 1):
            cell = sheet.cell(number, column)
            cell.alignment = wrapped
            if isinstance(value, str):
                cell.value, cell.data_type = re.sub(r"[\x00-\x08\x0b-\x1f]", " ", value), "s"
            else:
                cell.value = value
    for letter, width in zip("ABCDE", WIDTHS, strict=True):
        sheet.column_dimensions[letter].width = width
    sheet.freeze_panes = "A2"
    book.save(path)
