"""Which settings? A sweep's trials."""

from collections.abc import Sequence

from adaptmt.report.job_scores import old_and_new
from adaptmt.report.section import COLOURS, GREY, Chart, Section, figure, label, named_ticks, panels
from adaptmt.report.tables import Cell, Number, Table, number
from adaptmt.sweeps.trials import METRICS, Record, Trial, text_of

MOST_LABELLED = 12
MOST_NAMED = 24  # values along an axis
MARKERS = {
    "winner": {"color": COLOURS[1], "symbol": "star", "size": 16},
    "finished": {"color": COLOURS[0], "symbol": "circle", "size": 10},
    "stopped": {"color": GREY, "symbol": "circle-open", "size": 9},
}


def section(record: Record, name: str) -> Section:
    text = f"Trials: {record.tally}. All scores are {METRICS[record.metric]} on dev."
    if record.screened:
        text += f" {record.screened} settings of retrieval were ranked before any was decoded."
    if any(trial.status == "stopped" for trial in record.trials):
        text += " A stopped trial has the scores of its last check, part of the way through."
    found = Section(f"Sweep: {record.name}", text, table=_table(record, name))
    if ranked := record.ranked:
        verb = "chose" if record.is_searched else "is unfinished, and so far favours"
        found.finding = (
            f"The sweep {record.name} {verb} {ranked[0].description}, with "
            f"{ranked[0].objective:.1f} {METRICS[record.metric]} on dev."
        )
        found.finding = f"{found.finding} {record.doubt}".strip()
        found.charts = _trade_off(record) + _by_key(record)
    return found


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _by_key(record: Record) -> list[Chart]:
    """Trials that were stopped can be compared only at the check that all of them reached."""
    winner, *others = record.ranked
    series: dict[str, Sequence[tuple[Trial, float | None]]] = {
        "at the first check": [(x, x.checks[0]) for x in record.trials if x.checks],
        "finished": [(x, x.objective) for x in others],
        "winner": [(winner, winner.objective)],
    }
    trials = [each for each in record.trials if each.checks or each.objective is not None]
    if len(trials) < 2:
        return []
    chart, places = panels(record.keys, "", f"dev {METRICS[record.metric]}")
    for key, place in zip(record.keys, places, strict=True):
        values = {x.number: x.settings[key] for x in [*record.ranked, *trials] if key in x.settings}
        if not all(map(_is_number, values.values())):
            names = list(dict.fromkeys(text_of(key, value) for value in values.values()))
            values = {n: names.index(text_of(key, value)) for n, value in values.items()}
            chart.update_xaxes(named_ticks(names), showticklabels=len(names) <= MOST_NAMED, **place)
        elif 0 < 20 * min(values.values()) <= max(values.values()):
            chart.update_xaxes(type="log", dtick="D2", minorloglabels="complete", **place)
        for name, points in series.items():
            drawn = [(trial, score) for trial, score in points if trial.number in values]
            chart.add_scatter(
                x=[values[trial.number] for trial, _ in drawn],
                y=[score for _, score in drawn],
                name=name,
                legendgroup=name,
                showlegend=place is places[0],
                mode="markers",
                marker=MARKERS.get(name, MARKERS["stopped"]),
                hovertext=[f"{label(trial.title)}<br>{score:.2f}" for trial, score in drawn],
                hoverinfo="text",
                **place,
            )
    return [Chart("The objective along each key", chart.update_yaxes(matches="y"), is_wide=True)]


def _trade_off(record: Record) -> list[Chart]:
    """Draw the old domains against the new one, as across alpha and beta."""
    points = [(x, point) for x in record.trials if (point := old_and_new(x.scores, x.order))]
    orders = {tuple(trial.order) for trial, _ in points} | {tuple(record.ranked[0].order)}
    if len(points) < 2 or len(orders) > 1:
        return []
    *old, new = points[0][0].order
    metric, winner = METRICS[record.metric], record.ranked[0]
    chart = figure(label(f"{metric} on the new domain: {new}"), height=420)
    chart.update_yaxes(title_text=label(f"{metric} on the old: {', '.join(old)}"))
    for name, marker in MARKERS.items():
        own = [x for x in points if name == ("winner" if x[0] is winner else x[0].status)]
        values = [", ".join(text_of(*each) for each in x.settings.items()) for x, _ in own]
        chart.add_scatter(
            x=[round(new_score, 2) for _, (_, new_score) in own],
            y=[round(old_score, 2) for _, (old_score, _) in own],
            name="stopped early" if name == "stopped" else name,
            mode="markers+text" if len(own) <= MOST_LABELLED else "markers",
            text=list(map(label, values)),
            textposition="top center",
            textfont_color=marker["color"],
            cliponaxis=False,
            hovertext=[label(trial.title) for trial, _ in own],
            marker=marker,
        )
    caption = f"Old against new, across {' and '.join(record.keys)}. Up and right is better"
    return [Chart(caption, chart.update_layout(margin_t=50), is_wide=True)]


def _table(record: Record, name: str) -> Table:
    def setting(trial: Trial, key: str) -> Cell:
        value = trial.settings.get(key, "")  # a stopped trial has no settings of retrieval
        return Number(value, "") if _is_number(value) else text_of(key, value)

    domains = list(dict.fromkeys(domain for trial in record.trials for domain in trial.scores))
    rows = [
        [
            Number(trial.number, "d"),
            *(setting(trial, key) for key in record.keys),
            number(trial.objective),
            number(trial.checks[0] if trial.checks else None),
            *(number(trial.scores.get(domain)) for domain in domains),
            number(trial.seconds / 60, ".1f"),
            trial.status + (f": {trial.error}" if trial.error else ""),
        ]
        for trial in [*record.ranked, *record.unfinished]
    ]
    columns = ["trial", *record.keys, "objective", "first check", *domains]
    return Table(name, [*columns, "worker minutes", "status"], rows)
