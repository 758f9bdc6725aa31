"""Tables for standard output."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev

from rich.filesize import decimal

from adaptmt.cli.console import print_table
from adaptmt.evaluation.scores import TITLES, field_of
from adaptmt.methods.shared.stage import Stage
from adaptmt.runs.outcomes import Outcome, by_domain, mean_over_domains, outcomes_in
from adaptmt.runs.plan import Plan
from adaptmt.runs.records import Row
from adaptmt.storage.paths import nearest_folder
from adaptmt.sweeps.trials import METRICS, Record, text_of
from adaptmt.translation.rendering import LINE_COUNTS, SPAN_COUNTS, TERM_COUNTS
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step

MOST_TRIALS = 10
HEADINGS = {
    **{field_of(name): f"mean {title}" for name, title in TITLES.items() if name != "chrf"},
    "retention": "retention",
    "backward_transfer": "backward transfer",
    "forward_transfer": "forward transfer",
    "forgetting": "forgetting",
}


def print_plan(plan: Plan, store: ArtifactStore) -> None:
    footprint, by_kind = plan.footprint, defaultdict[str, list[Step]](list)
    for step in plan.steps:
        by_kind[step.kind].append(step)
    rows = []
    for kind, steps in (by_kind | {"all": plan.steps}).items():
        to_do = [step for step in steps if not store.is_done(step)]
        counts = len(steps), len(steps) - len(to_do), len(to_do)
        size = sum(map(footprint.of, to_do))
        rows.append([kind, *map(str, counts), decimal(size) if size else ""])
    print_table("Steps", ["kind"], ["planned", "done", "to do", "space"], rows)
    if copies := [step.checkpoint_copies for step in to_do if isinstance(step, Stage)]:
        most = 2 * max(copies) * 4 * footprint.weights  # in fp32, with a draft beside it
        print(f"Each stage in training takes up to {decimal(most)} more, for its checkpoint.")
    if to_do and not store.output.is_remote:
        free = shutil.disk_usage(nearest_folder(store.output.path)).free
        print(f"The output's disk has {'only ' * (free < size)}{decimal(free)} free.")


def print_stages(plan: Plan, rows: Sequence[Row]) -> None:
    """Print a line for each stage. Systems that serve one domain each share a line."""
    for split in dict.fromkeys(row["split"] for row in rows):
        scored = [row for row in rows if row["split"] == split]
        domains, general = (
            [*by_domain(x for x in scored if x["general"] is y)] for y in (False, True)
        )
        lines = {}  # orders that begin alike share their first lines
        for outcome in outcomes_in(scored):
            for stage in outcome.by_stage:
                seeds = [each.by_stage.get(stage, []) for each in outcome.by_seed.values()]
                averaged = [[row for row in each if not row["general"]] for each in seeds]
                means = [mean_over_domains(each) for each in averaged if len(each) == len(domains)]
                cells = defaultdict(list)
                for row in outcome.by_stage[stage]:
                    cells[row["domain"]].append(row["bleu"])
                columns = [*(cells[x] for x in domains), means, *(cells[x] for x in general)]
                lines[outcome.method, _stage_of(outcome, stage)] = map(_mean_and_spread, columns)
        table = ([*key, *cells] for key, cells in lines.items())
        print_table(f"BLEU on {split}", ["method", "after"], [*domains, "mean", *general], table)
    for run in plan.runs:
        if run.rounds:
            print(f"{run.title}: round {run.kept} of {len(run.systems)} is best on dev")


def print_summary(summary: Sequence[Row]) -> None:
    """Print a line for each method and order, over the domains that it has learnt."""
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
    lines = ["without an end", "incomplete", "with unmatched numbers", "exact matches"]
    for title, keys, columns in (
        ("Placeholders, tags, addresses and symbols", SPAN_COUNTS, spans),
        ("Lines", LINE_COUNTS, lines),
        ("Terms of the glossary", TERM_COUNTS, ["in the sources", "used", "share"]),
    ):
        totals: dict[str, Counter[str]] = defaultdict(Counter)
        for row in (row for row in rows if row["kept"]):
            totals[row["method"]].update({name: row[name] for name in keys})
        if any(each.total() for each in totals.values()):
            cells = [[name, *(f"{x[key]:,}" for key in keys)] for name, x in totals.items()]
            for line, x in zip(cells, totals.values(), strict=True):
                line += [f"{x['terms_used'] / max(x['terms'], 1):.1%}"] * (keys == TERM_COUNTS)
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
    if record.doubt:
        print(record.doubt)


def _stage_of(outcome: Outcome, stage: int) -> str:
    if outcome.traits.retrieves:
        return f"round {stage}"
    return (" > " if outcome.traits.is_sequential else " + ").join(outcome.order[:stage])


def _mean_and_spread(values: Sequence[float], style: str = ".1f") -> str:
    if not values:
        return ""
    return f"{fmean(values):z{style}}" + (f" ±{stdev(values):{style}}" if len(values) > 1 else "")
