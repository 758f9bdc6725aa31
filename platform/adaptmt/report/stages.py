"""What happens stage by stage, and round by round."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from adaptmt.report.job_scores import JobScores, old_and_new
from adaptmt.report.paper import stage_tables
from adaptmt.report.section import (
    GREY,
    Chart,
    Section,
    colour_of,
    figure,
    heat,
    label,
    named_ticks,
    panels,
)
from adaptmt.report.sentences import heading_of
from adaptmt.report.tables import Number, Table
from adaptmt.runs.outcomes import Outcome, by_domain, metrics_in

MOST_LABELLED = 18
MOST_ROWS_SHOWN = 500


def heat_maps(job: JobScores) -> Section | None:
    grids = {
        method: [_grid(job, outcome) for outcome in outcomes]
        for method, outcomes in job.sequences.items()
        if job.base or len(outcomes[0].by_stage) > 1
    }
    if not grids:
        return None
    changes = (x for each in grids.values() for grid in each for row in grid["z"] for x in row)
    limit = max(map(abs, changes))
    start = "the base model" if job.base else "the first row"
    text = f"BLEU of each domain after each stage. Colour is the change from {start}, and bold "
    text += "marks the domain just learnt. A menu ranks the orders, and chooses their sentences."
    charts = [_heat_map(job.sequences[name], each, limit) for name, each in grids.items()]
    (name, orders), *other_methods = grids.items()
    if len(orders) > 1 and not other_methods:  # there is room for the worst order beside the best
        charts.append(_heat_map(job.sequences[name], orders, limit, len(orders) - 1))
    return Section("Stage by stage", text, charts=charts)


def _grid(job: JobScores, outcome: Outcome) -> dict[str, Any]:
    """Domains lie in the order of learning, so that all that is forgotten is below the diagonal."""
    stages, domains = job.stages_by_domains(outcome)
    first = stages[min(stages)]
    return {
        "z": [[x[name] - first[name] for name in domains] for x in stages.values()],
        "text": [
            [
                f"<b>{scores[x]:.1f}</b>" if outcome.learns(x) == stage else f"{scores[x]:.1f}"
                for x in domains
            ]
            for stage, scores in stages.items()
        ],
        "x": named_ticks(domains),
        "y": named_ticks([f"{n}. {outcome.order[n - 1]}" if n else "base" for n in stages]),
    }


def _by_stage(outcome: Outcome) -> dict[int, dict[str, float]]:
    return {stage: by_domain(rows) for stage, rows in outcome.by_stage.items()}


def _heat_map(
    outcomes: list[Outcome], grids: list[dict[str, Any]], limit: float, shown: int = 0
) -> Chart:
    first = grids[shown]
    cells = heat(first["z"], limit, "change in BLEU").update(text=first["text"])
    chart = figure(y="after stage", height=110 + 38 * len(first["z"])).add_trace(cells)
    chart.update_xaxes(first["x"], showgrid=False)
    chart.update_yaxes(first["y"], autorange="reversed", showgrid=False)
    if len(outcomes) == 1:
        return Chart(heading_of(outcomes[0]), chart)
    choices = {
        f"{rank}. {outcome.title}": (
            [
                {"z": [grid["z"]], "text": [grid["text"]]},
                {f"{x}axis.{key}": ticks for x in "xy" for key, ticks in grid[x].items()},
            ],
            heading_of(outcome),
        )
        for rank, (outcome, grid) in enumerate(zip(outcomes, grids, strict=True), 1)
    }
    return Chart(outcomes[0].method, chart, choices=choices, chosen=[*choices][shown])


def forgetting(job: JobScores) -> Section | None:
    changes = _changes_since_learnt(job)
    charts = [_curves(job, changes)] if changes else []
    if trade_off := _trade_off(job):
        charts.append(trade_off)
    return Section("Forgetting", charts=charts) if charts else None


Changes = dict[str, dict[str, dict[int, list[float]]]]  # by domain, method and stages since


def _changes_since_learnt(job: JobScores) -> Changes:
    found: Changes = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for outcome in (outcome for outcomes in job.sequences.values() for outcome in outcomes):
        stages = _by_stage(outcome)
        for domain in by_domain(outcome.finals):
            if (learnt := outcome.learns(domain) or 0) in stages and learnt < max(stages):
                for stage in range(learnt, max(stages) + 1):
                    change = stages[stage][domain] - stages[learnt][domain]
                    found[domain][outcome.method][stage - learnt].append(change)
    return {name: found[name] for name in job.domains if name in found}


def _curves(job: JobScores, changes: Changes) -> Chart:
    chart, places = panels(list(changes), "stages since it was learnt", "change in BLEU")
    for place, methods in zip(places, changes.values(), strict=True):
        for method, by_age in methods.items():
            ages, values = list(by_age), list(by_age.values())
            colour = colour_of(method, job.methods)
            common = {"name": label(method), "legendgroup": label(method), **place}
            chart.add_scatter(
                x=ages + ages[::-1],
                y=[*map(max, values), *map(min, values[::-1])],
                mode="none",
                fill="toself",
                fillcolor=colour,
                opacity=0.14,
                hoverinfo="skip",
                showlegend=False,
                **common,
            )
            is_new = all(each.name != label(method) or not each.showlegend for each in chart.data)
            means = [round(fmean(each), 2) for each in values]
            chart.add_scatter(x=ages, y=means, line_color=colour, showlegend=is_new, **common)
    chart.update_xaxes(dtick=1).update_yaxes(matches="y", zeroline=True, zerolinecolor=GREY)
    caption = "Each domain since its own stage"
    if any(len(outcomes) > 1 for outcomes in job.sequences.values()):
        caption += ": the mean over orders, in a band from the worst to the best"
    return Chart(caption, chart.update_layout(showlegend=True), is_wide=True)


def _trade_off(job: JobScores) -> Chart | None:
    """Orders that end on other domains compare only by their gains."""
    base, chart = by_domain(job.base.values()), figure(height=380)
    for method, outcomes in job.sequences.items():
        gains = [
            {x: y - base.get(x, 0) for x, y in by_domain(each.finals).items()} for each in outcomes
        ]
        points = [(x, old_and_new(y, x.order)) for x, y in zip(outcomes, gains, strict=True)]
        drawn = [(outcome, *point) for outcome, point in points if point]
        chart.add_scatter(
            x=[round(new, 2) for _, _, new in drawn],
            y=[round(old, 2) for _, old, _ in drawn],
            text=[f"ends on {label(outcome.order[-1])}" for outcome, _, _ in drawn],
            textposition="top center",
            textfont={"size": 11, "color": GREY},
            cliponaxis=False,
            hovertext=[label(outcome.title) for outcome, _, _ in drawn],
            name=label(method),
            mode="markers",
            marker={"color": colour_of(method, job.methods), "size": 9, "opacity": 0.8},
        )
    labels = [text for each in chart.data for text in each.text]
    if len(labels) < 2:
        return None
    if len(set(labels)) > 1 and len(labels) <= MOST_LABELLED:
        chart.update_traces(mode="markers+text")
    measure = "gain over base" if base else "BLEU"
    chart.update_xaxes(title_text=f"{measure} on the last domain")
    chart.update_yaxes(title_text=f"{measure} on the old domains").update_layout(showlegend=True)
    return Chart("Old against new, at the end of each order. Up and right is better", chart, True)


def rounds(job: JobScores) -> Section | None:
    outcomes = [each for each in job.outcomes if each.traits.retrieves]
    if not any(job.base or len(each.by_stage) > 1 for each in outcomes):
        return None
    chart, places = panels(job.domains, "round", "BLEU")
    for place, domain in zip(places, job.domains, strict=True):
        for outcome in outcomes:
            scores = {n: each[domain] for n, each in _by_stage(outcome).items() if domain in each}
            kept = {row["stage"] for row in outcome.finals if row["domain"] == domain}
            if domain in job.base:
                scores = {0: job.base[domain]["bleu"]} | scores
            chart.add_scatter(
                x=list(scores),
                y=[round(each, 2) for each in scores.values()],
                name=label(outcome.method),
                legendgroup=label(outcome.method),
                showlegend=place is places[0],
                line_color=colour_of(outcome.method, job.methods),
                marker_size=[13 if stage in kept else 6 for stage in scores],
                marker_opacity=1,
                **place,
            )
    caption = "A large dot is the round that was kept" + ", and 0 is the base model" * bool(
        job.base
    )
    chart.update_xaxes(dtick=1).update_layout(showlegend=True)
    return Section("BLEU by round", charts=[Chart(caption, chart, is_wide=True)])


def every_score(job: JobScores) -> Section:
    columns = ["method", "order", "seed", "stage", "domain", *metrics_in(job.rows).values()]
    rows = [
        [
            row["method"],
            " > ".join(row["order"]),
            Number(row["seed"], "d"),
            Number(row["stage"], "d"),
            row["domain"],
            *(Number(row[each]) for each in metrics_in(job.rows)),
        ]
        for row in job.rows
    ]
    table = Table("scores", columns, rows, stage_tables(job))
    return Section("Every score", table=table, is_table_shown=len(rows) <= MOST_ROWS_SHOWN)
