"""A benchmark of quality returns a table, for the terminal or for docs/results.md."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps

import typer

from adaptmt.report.tables import Cell, Number, Table


def table(columns: Sequence[str], rows: Iterable[Sequence[Cell | float]]) -> Table:
    """A float gets one decimal place."""

    def cell(value: Cell | float) -> Cell:
        if isinstance(value, int | float):
            return Number(value, "z.1f" if isinstance(value, float) else ",")
        return value

    return Table("", list(columns), [[*map(cell, row)] for row in rows])


def run_as_command(measure: Callable[..., Table]) -> None:
    typer.run(wraps(measure)(lambda **options: print(measure(**options).markdown())))
