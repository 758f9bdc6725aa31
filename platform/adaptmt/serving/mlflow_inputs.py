"""The lines in whatever MLflow hands a model. Nothing that a request holds is dropped unsaid."""

import csv
from collections.abc import Mapping
from typing import Any, TextIO

import numpy as np

from adaptmt.errors import AdaptmtError, require

COLUMN = "text"


class CsvRows(list[list[str]]):
    @classmethod
    def read(cls, file: TextIO) -> CsvRows:
        """pandas would take `NA` for no value and `007` for a number, and skip an empty line."""
        try:
            return cls(csv.reader(file))
        except csv.Error as error:
            raise AdaptmtError(f"the CSV cannot be read: {error}.") from None


def lines_in(given: Any) -> list[Any]:
    """Take a text, a list of texts or of records, or a table."""
    if isinstance(given, CsvRows):
        return _csv_column(given)
    if hasattr(given, "columns"):
        return given[_chosen(given.columns)].tolist() if len(given) else []
    if isinstance(given, Mapping):
        given = given[_chosen(given)]
    given = _plain(given)
    return [*map(_only_text, given)] if isinstance(given, list | tuple) else [given]


def _only_text(row: Any) -> Any:
    if isinstance(row, Mapping):
        row = row[_chosen(row)]
    if isinstance(row := _plain(row), list | tuple):
        require(len(row) == 1, f"a row has {len(row)} items. Give one text a row, or name them.")
        return row[0]
    return row


def _plain(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray | np.generic) or hasattr(value, "iloc")
    return value.tolist() if is_array else value


def _chosen(names: Any) -> Any:
    require(
        COLUMN in names or len(names) == 1,
        f"there are {len(names)} columns. Name the one to translate {COLUMN!r}.",
    )
    return COLUMN if COLUMN in names else next(iter(names))


def _csv_column(rows: CsvRows) -> list[str]:
    header = [each.removeprefix("\ufeff") for each in rows[0]] if rows else []
    require(COLUMN in header, f"a CSV must begin with a header that names a column {COLUMN!r}.")
    for number, row in enumerate(rows, 1):
        message = f"row {number} of the CSV has {len(row)} cells, and its header {len(header)}."
        require(len(row) in (0, len(header)), f"{message} Put a text with commas in quotes.")
    return [row[header.index(COLUMN)] if row else "" for row in rows[1:]]
