"""Excel workbooks: every sheet that has the columns."""

import io
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from string import ascii_uppercase
from typing import Any

from lxml import etree
from python_calamine import CalamineError, CalamineSheet, load_workbook

from adaptmt.data.formats.archive import Archive
from adaptmt.data.formats.columns import (
    HEAD_ROWS,
    Header,
    Row,
    find_header,
    header_to_fill,
    without_header,
)
from adaptmt.data.formats.document import Translate
from adaptmt.data.formats.inline import translated_text
from adaptmt.data.formats.unit import Sides, Unit
from adaptmt.data.formats.xml_files import SPACE, Element, child, tag_like
from adaptmt.data.user_file import UserFile
from adaptmt.errors import require

KIND = "a workbook"

log = logging.getLogger(__name__)


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    for sheet, header in _tables(Archive(file, KIND), file, sides, find_header):
        yield from header.units(_rows(sheet))


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    """Only the sheets' own XML changes. A library that saved the workbook would lose its charts."""
    archive, changed = Archive(file, KIND), {}
    related = archive.related(archive.main_part)
    parts = {
        each.get("name"): next(related[x][1] for key, x in each.items() if key.endswith("}id"))
        for each in archive.tree(archive.main_part).iter("{*}sheet")
    }
    for sheet, header in _tables(archive, file, sides, header_to_fill):
        filled = {header.row: sides.tgt} if header.lacks_target else {}
        for number, source in header.untranslated(_rows(sheet)):
            if any(map(str.isalpha, source)):
                filled[number] = translated_text([source], translate, f"{sheet.name}, row {number}")
        if filled:
            root = changed[parts[sheet.name]] = archive.tree(parts[sheet.name])
            first = (sheet.start or (0, 0))[1]
            _fill(root, filled, *(first + each for each in header.columns))
    return archive.saved(changed)


def _tables(
    archive: Archive,
    file: UserFile,
    sides: Sides,
    find: Callable[[Sequence[Row], Sides, str], Header | None],
) -> Iterator[tuple[CalamineSheet, Header]]:
    with archive.reading(CalamineError):
        book = load_workbook(io.BytesIO(archive.content))
        every = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    sheets = {f"{file}, sheet {sheet.name}": sheet for sheet in every if sheet.height}
    require(bool(sheets), f"{file} holds no text.")
    heads = {name: list(islice(_rows(sheet), HEAD_ROWS)) for name, sheet in sheets.items()}
    headers = {name: find(head, sides, name) for name, head in heads.items()}
    if not any(headers.values()):
        headers = {name: without_header(head, sides, name) for name, head in heads.items()}
    for name, header in headers.items():
        if header:
            yield sheets[name], header
        else:
            log.warning("%s: left out, as it has no columns %s and %s", name, sides.src, sides.tgt)


def _fill(sheet: Element, texts: Mapping[int, str], source: int, target: int) -> None:
    """A cell of text is never a formula, whatever it says. One that holds a formula stays."""
    number = 0
    for row in sheet.iter("{*}row"):
        if (number := int(row.get("r", number + 1))) not in texts:
            continue
        cells, column = {}, -1
        for each in row.iterchildren("{*}c"):
            cells[column := _column(each.get("r")) if each.get("r") else column + 1] = each
        if (cell := cells.get(target)) is None:
            cell = etree.Element(tag_like(row, "c"), r=f"{_letters(target)}{number}")
            cell.set("s", cells.get(source, cell).get("s", "0"))
            row.insert(sum(each < target for each in cells), cell)
            row.attrib.pop("spans", None)
        if child(cell, "f") is None:
            cell.set("t", "inlineStr")
            cell[:] = [inline := etree.Element(tag_like(row, "is"))]
            text = re.sub(
                r"[\x00-\x08\x0b-\x1f]|_(?=x[\dA-Fa-f]{4}_)",
                lambda x: f"_x{ord(x[0]):04X}_",
                texts[number],
            )
            etree.SubElement(inline, tag_like(row, "t"), {SPACE: "preserve"}).text = text
    if (size := child(sheet, "dimension")) is not None:
        corners = size.get("ref", "A1").split(":")
        last = _letters(max(_column(corners[-1]), target)) + corners[-1].lstrip(ascii_uppercase)
        size.set("ref", f"{corners[0]}:{last}")


def _column(reference: str) -> int:
    """Return 0 for A7, and 26 for AA7."""
    letters = reversed(reference.rstrip("0123456789"))
    return sum((ord(each) - ord("A") + 1) * 26**place for place, each in enumerate(letters)) - 1


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + ascii_uppercase[column % 26]


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    for number, values in enumerate(sheet.iter_rows(), 1):
        if any(cells := [each if isinstance(each, str) else _text(each) for each in values]):
            yield number, cells


def _text(value: Any) -> str:
    """Return what was typed, as nearly as a cell that Excel took for something else tells."""
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else str(value)
