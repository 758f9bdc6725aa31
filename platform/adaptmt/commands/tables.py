"""Tables for standard output."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from rich import box
from rich.console import Console
from rich.table import Table

from adaptmt.experiments.job import CONTINUAL_METHODS
from adaptmt.experiments.results import Row
from adaptmt.experiments.step import Step
from adaptmt.experiments.store import Store


def print_plan(steps: Sequence[Step], store: Store) -> None:
    planned = Counter(step.kind for step in steps)
    done = Counter(step.kind for step in steps if store.is_done(step))
    counts = [(kind, count, done[kind]) for kind, count in planned.items()]
    counts.append(("all", planned.total(), done.total()))
    rows = ([kind, str(count), str(ready), str(count - ready)] for kind, count, ready in counts)
    _print("Steps", ["kind"], ["planned", "done", "to do"], rows)


def print_scores(rows: Sequence[Row]) -> None:
    """A line a stage. A kNN method's domains each have their own store, and share a line."""
    domains = list(dict.fromkeys(row["domain"] for row in rows))
    for split in dict.fromkeys(row["split"] for row in rows):
        lines: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        for row in rows:
            if row["split"] == split:
                lines[row["method"], _stage_of(row)][row["domain"]] = row["bleu"]
        cells = (
            [*key, *(f"{x:.1f}" for x in [*map(bleu.__getitem__, domains), fmean(bleu.values())])]
            for key, bleu in lines.items()
        )
        _print(f"BLEU on {split}", ["method", "after"], [*domains, "mean"], cells)


def _stage_of(row: Row) -> str:
    if row["method"] in CONTINUAL_METHODS:
        return " > ".join(row["order"][: row["stage"]])
    return f"round {row['stage']}" if row["stage"] else ""


def _print(title: str, labels: list[str], numbers: list[str], rows: Iterable[list[str]]) -> None:
    table = Table(*labels, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for name in numbers:
        table.add_column(name, justify="right")
    for row in rows:
        table.add_row(*row)
    # Wide enough that no score is ever cut short; the table takes only what it needs.
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)
