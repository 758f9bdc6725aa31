"""Tables, and the same as CSV, Markdown and LaTeX, in all of which users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from adaptmt.data.formats.formulas import as_text
from adaptmt.report.latex import escaped, tabular


class Number(NamedTuple):
    value: float
    style: str = ".2f"

    def __str__(self) -> str:
        return format(self.value, self.style)


Cell = str | Number | None


def number(value: float | None, style: str = "z.2f") -> Number | None:
    return None if value is None else Number(value, style)


@dataclass
class Table:
    """A column that is empty throughout is left out."""

    name: str  # of its files
    columns: list[str]
    rows: list[list[Cell]]
    for_a_paper: str | None = None  # LaTeX in place of all its cells. If empty, there is none

    def __post_init__(self) -> None:
        used = [n for n in range(len(self.columns)) if any(row[n] for row in self.rows)]
        self.columns = [self.columns[n] for n in used]
        self.rows = [[row[n] for n in used] for row in self.rows]
        self.is_numeric = [Number in map(type, each) for each in zip(*self.rows, strict=True)]

    @property
    def cells(self) -> list[Sequence[Cell]]:
        return [self.columns, *self.rows]

    @property
    def texts(self) -> list[list[str]]:
        return [[" ".join(str(cell or "").split()) for cell in row] for row in self.cells]

    @property
    def files(self) -> dict[str, bytes]:
        latex = self.latex() if self.for_a_paper is None else self.for_a_paper
        return {
            # Without the byte-order mark, Excel garbles all but ASCII.
            f"{self.name}.csv": self.csv().encode("utf-8-sig"),
            f"{self.name}.md": self.markdown().encode(),
        } | ({f"{self.name}.tex": latex.encode()} if latex else {})

    def csv(self) -> str:
        def value(cell: Cell) -> str | float | None:
            if isinstance(cell, Number):
                return float(f"{cell.value:.6g}") if isinstance(cell.value, float) else cell.value
            return cell and as_text(cell)

        text = io.StringIO()
        # A spreadsheet that splits at semicolons would find a formula in an unquoted cell.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(value, row) for row in self.cells)
        return text.getvalue()

    def markdown(self) -> str:
        def inert(text: str) -> str:
            return (
                re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
                .replace("&", "&amp;")
                .replace("<", "&lt;")
            )

        head, *body = ([inert(cell) for cell in row] for row in self.texts)
        rule = ["--:" if each else "---" for each in self.is_numeric]
        return "".join(f"| {' | '.join(row)} |\n" for row in [head, rule, *body])

    def latex(self) -> str:
        head, *body = ([*map(escaped, row)] for row in self.texts)
        return tabular("".join("r" if each else "l" for each in self.is_numeric), head, body)
