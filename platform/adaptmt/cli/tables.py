"""Tables for standard output."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev

from rich.filesize import decimal

from adaptmt.cli.console import print_table
from adaptmt.experiments.footprint import Footprint
from adaptmt.experiments.job import SEQUENTIAL_METHODS
from adaptmt.experiments.plans.job import Plan
from adaptmt.experiments.results import Row
from adaptmt.experiments.step import Step
from adaptmt.experiments.steps.training import Stage
from adaptmt.experiments.store import Store
from adaptmt.storage.paths import exists
from adaptmt.storage.places import copies_above
from adaptmt.sweeps.trials import METRICS, Record, text_of
from adaptmt.translation.rendering import LINE_COUNTS, SPAN_COUNTS

MOST_TRIALS = 10
HEADINGS = {
    "bleu": "mean BLEU",
    "retention": "retention",
    "backward_transfer": "backward transfer",
    "forward_transfer": "forward transfer",
    "forgetting": "forgetting",
}


def print_plan(plan: Plan, store: Store) -> None:
    footprint, by_kind = Footprint(plan), defaultdict[str, list[Step]](list)
    for step in plan.steps:
        by_kind[step.kind].append(step)
    rows = []
    for kind, steps in (by_kind | {"all": plan.steps}).items():
        to_do = [step for step in steps if not store.is_done(step)]
        counts = len(steps), len(steps) - len(to_do), len(to_do)
        size = sum(map(footprint.of, to_do))
        rows.append([kind, *map(str, counts), decimal(size) if size else ""])
    print_table("Steps", ["kind"], ["planned", "done", "to do", "space"], rows)
    if stages := [step for step in to_do if isinstance(step, Stage)]:
        most = max(map(footprint.of_checkpoint, stages))
        print(f"Each stage in training takes up to {decimal(most)} more, for its checkpoint.")
    if to_do and not copies_above(store.output):
        folder = next(filter(exists, (store.output, *store.output.parents)))
        free = shutil.disk_usage(folder).free
        print(f"The output's disk has {'only ' * (free < size)}{decimal(free)} free.")


def print_stages(plan: Plan, rows: Sequence[Row]) -> None:
    """A line a stage. Methods with a system for each domain share a line among them."""
    methods = {course.method: course.job.method for course in plan.courses}
    averaged = {name for course in plan.courses for name in course.domains}
    for split in dict.fromkeys(row["split"] for row in rows):
        lines: dict[tuple[str, str], dict[int, dict[str, float]]] = {}
        for row in (row for row in rows if row["split"] == split):
            by_seed = lines.setdefault((row["method"], _stage_of(row, methods[row["method"]])), {})
            by_seed.setdefault(row["seed"], {})[row["domain"]] = row["bleu"]
        scored = dict.fromkeys(row["domain"] for row in rows if row["split"] == split)
        domains = [name for name in scored if name in averaged]
        extra = [name for name in scored if name not in averaged]
        cells = []
        for key, by_seed in lines.items():
            seeds = by_seed.values()
            values = {name: [x[name] for x in seeds if name in x] for name in scored}
            means = [fmean(x[name] for name in domains) for x in seeds if set(domains) <= set(x)]
            columns = [*map(values.__getitem__, domains), means, *map(values.__getitem__, extra)]
            cells.append([*key, *map(_mean_and_spread, columns)])
        print_table(f"BLEU on {split}", ["method", "after"], [*domains, "mean", *extra], cells)
    for course in plan.courses:
        if course.rounds:
            print(f"{course.title}: round {course.kept} of {len(course.systems)} is best on dev")


def print_summary(summary: Sequence[Row]) -> None:
    """A line for each method and order, over the domains that it has learnt."""
    for split in dict.fromkeys(row["split"] for row in summary):
        lines: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for row in summary:
            if row["split"] == split and row["domain"] is None and row["measure"] in HEADINGS:
                line = lines[row["method"], " > ".join(row["order"])]
                style = ".0%" if row["measure"] == "retention" else ".1f"
                line[HEADINGS[row["measure"]]] = _mean_and_spread(row["values"], style)
                if row["p_value"] is not None:
                    line[f"p against {row['baseline']}"] = f"{row['p_value']:.3f}"
        present = dict.fromkeys(heading for line in lines.values() for heading in line)
        columns = list(dict.fromkeys([*(x for x in HEADINGS.values() if x in present), *present]))
        cells = ([*key, *(line.get(each, "") for each in columns)] for key, line in lines.items())
        print_table(f"At the end, on {split}", ["method", "order"], columns, cells)


def print_spans(rows: Sequence[Row]) -> None:
    """Print counts over all that each method's final systems translated."""
    spans = ["in the sources", "came through", "placed by position"]
    lines = ["without an end", "with unmatched numbers", "exact matches"]
    for title, keys, columns in (
        ("Placeholders, tags, addresses and symbols", SPAN_COUNTS, spans),
        ("Lines", LINE_COUNTS, lines),
    ):
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for row in (row for row in rows if row["kept"]):
            totals[row["method"]].update({name: row[name] for name in keys})
        if any(each.total() for each in totals.values()):
            cells = ([name, *(f"{x[key]:,}" for key in keys)] for name, x in totals.items())
            print_table(title, ["method"], columns, cells)


def print_trials(record: Record) -> None:
    best = record.ranked[:MOST_TRIALS]
    domains = list(dict.fromkeys(name for trial in best for name in trial.scores))
    rows = (
        [
            str(trial.number),
            *(text_of(key, trial.settings[key]) for key in record.keys),
            *(f"{trial.scores[name]:.2f}" if name in trial.scores else "" for name in domains),
            f"{trial.objective:.2f}",
        ]
        for trial in best
    )
    title = f"The best trials, by dev {METRICS[record.metric]}"
    print_table(title, ["trial", *record.keys], [*domains, "objective"], rows)
    print(f"Trials: {record.tally}")


def _stage_of(row: Row, method: str) -> str:
    if method == "joint":
        return " + ".join(row["order"])
    if method in SEQUENTIAL_METHODS:
        return " > ".join(row["order"][: row["stage"]])
    return f"round {row['stage']}" if row["datastore"] else ""


def _mean_and_spread(values: Sequence[float], style: str = ".1f") -> str:
    if not values:
        return ""
    return f"{fmean(values):z{style}}" + (f" ±{stdev(values):{style}}" if len(values) > 1 else "")
