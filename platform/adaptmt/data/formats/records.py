"""JSON Lines and Parquet: records that are flat, or have a `translation` object."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from adaptmt.data.formats.columns import columns_named, notes_of
from adaptmt.data.formats.row_notes import RowNotes
from adaptmt.data.formats.unit import EMPTY, MALFORMED, Sides, Unit, lacking
from adaptmt.data.lines import lines_of
from adaptmt.data.user_file import UNREADABLE, UserFile
from adaptmt.errors import AdaptmtError, require

NESTED = "translation"
BATCH_ROWS, MOST_SHAPES = 4096, 1000


def read_json_lines(file: UserFile, sides: Sides) -> Iterator[Unit]:
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(lines_of(file), 1):
            if line := line.strip():
                try:
                    yield number, decoder.decode(line)
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", "nested too deeply")
                    yield number, AdaptmtError(f"not one JSON object a line: {cause}.")

    return _units(records(), sides, f"{file}, line", file)


def read_parquet(file: UserFile, sides: Sides) -> Iterator[Unit]:
    from pyarrow import ArrowException, parquet

    try:
        with file.open() as stream:
            table = parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            batches = table.iter_batches(BATCH_ROWS, use_threads=False)
            rows = (row for each in batches for row in each.to_pylist(maps_as_pydicts="strict"))
            yield from _units(enumerate(rows, 1), sides, f"{file}, row", file)
    except (ArrowException, OSError, UnicodeError) as error:
        raise AdaptmtError(f"{file}: not Parquet that can be read: {error}") from None


def _units(
    records: Iterable[tuple[int, Any]], sides: Sides, place: str, file: UserFile
) -> Iterator[Unit]:
    shapes: dict[tuple[str, ...], tuple[tuple[int, int] | None, RowNotes | None]] = {}
    any_pair = False
    for number, record in records:
        if not isinstance(record, dict):
            usual = "not an object with keys such as src and tgt."
            cause = record if isinstance(record, AdaptmtError) else usual
            yield Unit(number, f"{place} {number}: {cause}", "", MALFORMED)
            continue
        if isinstance(record.get(NESTED), dict):
            record = record[NESTED]
        if (keys := tuple(record)) not in shapes:
            if len(shapes) == MOST_SHAPES:
                shapes.popitem()
            columns = columns_named(keys, sides, f"{place} {number}")
            shapes[keys] = columns, columns and notes_of(keys, columns, sides)
        columns, notes = shapes[keys]
        if columns:
            any_pair = True
            try:
                unit = Unit(
                    number, _text(record, keys[columns[0]]), _text(record, keys[columns[1]])
                )
            except AdaptmtError as error:
                yield Unit(number, f"{place} {number}: {error}", "", MALFORMED)
            else:
                yield notes.judged(unit, list(record.values())) if notes else unit
        elif any(record.values()):
            yield Unit(number, "", "", EMPTY)
    if shapes and not any_pair:
        raise lacking(str(file), sides, (key for keys in shapes for key in keys))


def _text(record: dict[str, Any], key: str) -> str:
    value = record[key]
    if isinstance(value, str) and not UNREADABLE.search(value):
        return value
    require(not isinstance(value, str), f"{key} holds a NUL or half a character.")
    is_missing = value is None or value != value  # pandas writes NaN for it
    require(is_missing, f"{key} is not text, but {value!r:.60}.")
    return ""
