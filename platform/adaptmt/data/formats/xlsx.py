"""Excel workbooks: every sheet that has the two columns."""

import logging
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineSheet, load_workbook

from adaptmt.data.formats.columns import HEAD_ROWS, Row, find_header, without_header
from adaptmt.data.formats.unit import Sides, Unit
from adaptmt.data.user_file import MAX_UNSTREAMED_BYTES, UserFile, require_within
from adaptmt.errors import AdaptmtError, require

log = logging.getLogger(__name__)


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    sheets = {f"{file}, sheet {sheet.name}": sheet for sheet in _sheets(file) if sheet.height}
    require(bool(sheets), f"{file} holds no text.")
    heads = {name: list(islice(_rows(sheet), HEAD_ROWS)) for name, sheet in sheets.items()}
    headers = {name: find_header(head, sides, name) for name, head in heads.items()}
    if not any(headers.values()):
        headers = {name: without_header(head, sides, name) for name, head in heads.items()}
    for name, header in headers.items():
        if header:
            yield from header.units(_rows(sheets[name]))
        else:
            log.warning("%s: left out, as it has no columns %s and %s", name, sides.src, sides.tgt)


def _sheets(file: UserFile) -> list[CalamineSheet]:
    try:
        with file.open(MAX_UNSTREAMED_BYTES) as stream:
            unpacked = sum(each.file_size for each in zipfile.ZipFile(stream).infolist())
            require_within(unpacked, MAX_UNSTREAMED_BYTES, f"{file}, unpacked")
            stream.seek(0)
            book = load_workbook(stream)
        return [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise AdaptmtError(f"{file}: not a workbook that can be read: {error}") from None


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    for number, values in enumerate(sheet.iter_rows(), 1):
        if any(cells := [each if isinstance(each, str) else _text(each) for each in values]):
            yield number, cells


def _text(value: Any) -> str:
    """Return what was typed, as nearly as a cell that Excel took for something else tells."""
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else str(value)
