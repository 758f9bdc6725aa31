"""An output's scores, arranged by method and order."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean

from adaptmt.experiments.job import ORDERED_METHODS, SEQUENTIAL_METHODS
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.results import Row
from adaptmt.experiments.store import RESULTS, SUMMARY
from adaptmt.storage.files import read_json_lines, read_own_lines
from adaptmt.storage.paths import exists


@dataclass
class Route:
    """A method on one order, with all its seeds. A system for each domain counts as no order."""

    method: str
    order: Order
    rows: list[Row] = field(default_factory=list)
    measures: dict[str, float] = field(default_factory=dict)  # those of summary.jsonl

    @property
    def title(self) -> str:
        return " > ".join(self.order)

    @property
    def is_sequence(self) -> bool:
        return _kind(self.rows[0]) in SEQUENTIAL_METHODS

    @cached_property
    def finals(self) -> list[Row]:
        """The scores that it is judged on."""
        last = max(row["stage"] for row in self.rows)
        kept = [row for row in self.rows if row.get("kept", row["stage"] == last)]
        return [
            x for x in kept if not x["general"] and (not self.order or self.learns(x["domain"]))
        ]

    @cached_property
    def at_the_end(self) -> dict[str, float]:
        return mean_by_domain(self.finals)

    @property
    def bleu(self) -> float:
        return fmean(self.at_the_end.values())

    @cached_property
    def by_stage(self) -> dict[int, dict[str, float]]:
        stages = sorted({row["stage"] for row in self.rows})
        return {n: mean_by_domain(row for row in self.rows if row["stage"] == n) for n in stages}

    def learns(self, column: str) -> int | None:
        return stage_of(column, self.order)


class Results:
    """Those on test, if there are any."""

    def __init__(self, output: Path) -> None:
        self.output = output
        rows, summary = (_read(output / name) for name in (RESULTS, SUMMARY))
        self.split = "test" if any(row["split"] == "test" for row in rows) else "dev"
        self.rows = [row for row in rows if row["split"] == self.split]

        learnt = tuple({name for row in self.rows for name in row["order"]})
        routes: dict[tuple[str, Order], Route] = {}
        for row in self.rows:
            # Earlier releases did not mark general text.
            row.setdefault("general", bool(learnt) and not stage_of(row["domain"], learnt))
            ordered = _kind(row) in ORDERED_METHODS
            key = row["method"], tuple(row["order"]) if ordered else ()
            routes.setdefault(key, Route(*key)).rows.append(row)
        for row in summary:
            key = row["method"], tuple(row["order"])
            if row["split"] == self.split and row["domain"] is None and key in routes:
                routes[key].measures[row["measure"]] = row["mean"]

        self.routes = sorted(routes.values(), key=lambda each: -each.bleu)
        self.methods = list(dict.fromkeys(row["method"] for row in self.rows))
        baselines = [*(row["baseline"] for row in summary), "finetune", "base"]
        self.baseline = next((name for name in baselines if name in self.methods), None)
        # Without those that no order learns, or the base model's mean would be over more.
        columns = (row["domain"] for row in self.rows if not row["general"])
        self.domains = [x for x in dict.fromkeys(columns) if not learnt or stage_of(x, learnt)]
        self.base = {row["domain"]: row for row in self.rows if row["method"] == "base"}

    @property
    def has_texts(self) -> bool:
        return all("references" in row for row in self.rows)

    @cached_property
    def sequences(self) -> dict[str, list[Route]]:
        """By method, best order first."""
        found = {x: [each for each in self.of(x) if each.is_sequence] for x in self.methods}
        return {method: routes for method, routes in found.items() if routes}

    def of(self, method: str) -> list[Route]:
        return [each for each in self.routes if each.method == method]

    def lines(self, row: Row, part: str) -> list[str]:
        return read_own_lines(self.output / row[part])


def mean_by_domain(rows: Iterable[Row]) -> dict[str, float]:
    found = defaultdict(list)
    for row in rows:
        found[row["domain"]].append(row["bleu"])
    return {domain: fmean(values) for domain, values in found.items()}


def stage_of(column: str, order: Order | list[str]) -> int | None:
    """The stage that learns a domain, or a direction of one such as `greek:el-en`."""
    name = column if column in order else column.rpartition(":")[0]
    return order.index(name) + 1 if name in order else None


def old_and_new(scores: dict[str, float], order: Order | list[str]) -> tuple[float, float] | None:
    """The mean score of the earlier domains, and that of the last."""
    stages = {name: stage_of(name, order) for name in scores}
    old = [scores[name] for name, stage in stages.items() if stage and stage < len(order)]
    new = [scores[name] for name, stage in stages.items() if stage == len(order)]
    return (fmean(old), fmean(new)) if old and new else None


def _read(path: Path) -> list[Row]:
    return read_json_lines(path) if exists(path) else []


def _kind(row: Row) -> str:
    return row.get("variant_of") or row["method"]
