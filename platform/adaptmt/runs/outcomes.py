"""The one way to group score rows, to take their mean over domains, and to test a difference."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from adaptmt.evaluation.bootstrap import Bootstrap, Resampled, p_value
from adaptmt.evaluation.scores import TITLES, field_of
from adaptmt.methods.custom import CustomMethod
from adaptmt.methods.method import Method
from adaptmt.methods.registry import METHODS
from adaptmt.methods.shared.domains import Order
from adaptmt.runs.orders import place_in
from adaptmt.runs.records import Row
from adaptmt.storage.files import read_own_lines
from adaptmt.storage.location import Location


def by_domain(rows: Iterable[Row], metric: str = "bleu") -> dict[str, float]:
    """Return each domain's mean over its rows, which may be of several seeds or orders."""
    found = defaultdict(list)
    for row in rows:
        found[row["domain"]].append(row[metric])
    return {domain: fmean(values) for domain, values in found.items()}


def metrics_in(rows: Sequence[Row]) -> dict[str, str]:
    """Return the title of each metric that the rows have, by its field."""
    return {field_of(k): title for k, title in TITLES.items() if rows and field_of(k) in rows[0]}


def mean_over_domains(rows: Iterable[Row], metric: str = "bleu") -> float:
    """Every domain weighs the same."""
    return fmean(by_domain(rows, metric).values())


@dataclass(frozen=True)
class Outcome:
    """A method's rows for one order and one split. Systems for one domain each have no order."""

    method: str
    order: Order
    split: str
    rows: list[Row]

    @property
    def traits(self) -> type[Method]:
        return _traits_of(self.rows[0])

    @property
    def title(self) -> str:
        return " > ".join(self.order)

    @cached_property
    def by_seed(self) -> dict[int, Outcome]:
        return {k: replace(self, rows=rows) for k, rows in _grouped(self.rows, "seed").items()}

    @cached_property
    def by_stage(self) -> dict[int, list[Row]]:
        return dict(sorted(_grouped(self.rows, "stage").items()))

    @cached_property
    def kept(self) -> list[Row]:
        return [row for row in self.rows if row["kept"]]

    @cached_property
    def finals(self) -> list[Row]:
        """The rows that it is judged on: those of the domains that it has learnt, at the end."""
        kept = (row for row in self.kept if not row["general"])
        return [row for row in kept if not self.order or self.learns(row["domain"])]

    @cached_property
    def bleu(self) -> float:
        return mean_over_domains(self.finals)

    def learns(self, column: str) -> int | None:
        return place_in(self.order, column)

    def counterpart(self, candidates: Sequence[Outcome]) -> Outcome | None:
        """Find among another method's outcomes that with the same order or domains, or none."""
        rules: list[Callable[[Outcome], bool]] = [
            lambda each: each.order == self.order,
            lambda each: list(by_domain(each.finals)) == list(by_domain(self.finals)),
            lambda each: not each.order,
        ]
        for rule in rules:
            if len(found := [x for x in candidates if x.split == self.split and rule(x)]) == 1:
                return found[0]
        return None


def outcomes_in(rows: Iterable[Row]) -> list[Outcome]:
    groups = defaultdict(list)
    for row in rows:
        order = tuple(row["order"]) if _traits_of(row).has_orders else ()
        groups[row["method"], order, row["split"]].append(row)
    return [Outcome(*key, rows) for key, rows in groups.items()]


class Resampler:
    """Resamples the test sentences behind an output's rows."""

    def __init__(self, output: Location) -> None:
        self._output = output
        self._tests: dict[str, Bootstrap] = {}
        self._resampled: dict[tuple[str, str], Resampled] = {}

    def mean(self, rows: Iterable[Row]) -> Resampled:
        """Return `mean_over_domains` for the test sets as they are, and for each resample."""
        groups = _grouped(rows, "domain").values()
        return np.mean([np.mean(list(map(self._of, group)), 0) for group in groups], 0)

    def p_value(self, ours: Outcome, theirs: Outcome, domain: str | None = None) -> float | None:
        """Test one domain, or the mean. The largest p is given, so that it holds for every seed."""
        domains = {domain} if domain else set(by_domain(ours.finals))
        found = []
        for seed in ours.by_seed.keys() & theirs.by_seed.keys():
            kept = [
                [x for x in y.by_seed[seed].kept if x["domain"] in domains] for y in (ours, theirs)
            ]
            if len(kept[0]) == len(kept[1]):
                found.append(p_value(*map(self.mean, kept)))
        return max(found, default=None)

    def lines(self, row: Row, column: str) -> list[str]:
        return read_own_lines((self._output / row[column]).fetch())

    def _of(self, row: Row) -> Resampled:
        key = (references := row["references"]), row["hypotheses"]
        if references not in self._tests:
            tokenizer = dict(each.split(":") for each in row["signature"].split("|"))["tok"]
            self._tests[references] = Bootstrap(self.lines(row, "references"), tokenizer)
        if key not in self._resampled:
            self._resampled[key] = self._tests[references].resampled(self.lines(row, "hypotheses"))
        return self._resampled[key]


def _traits_of(row: Row) -> type[Method]:
    return METHODS.get(row["variant_of"] or row["method"], CustomMethod)


def _grouped(rows: Iterable[Row], field: str) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[field]].append(row)
    return groups
