"""Which settings? A sweep's trials."""

from collections import Counter

from adaptmt.experiments.sweeps.trials import METRICS, Record, Trial, text_of
from adaptmt.report.results import old_and_new
from adaptmt.report.section import COLOURS, GREY, Chart, Section, figure, label, named_ticks, panels
from adaptmt.report.tables import Cell, Number, Table, number

MOST_LABELLED = 12
MOST_NAMED = 24  # values along an axis


def section(record: Record, name: str) -> Section:
    statuses = Counter(trial.status for trial in record.trials)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    text = f"Trials: {counts}. All scores are {METRICS[record.metric]} on dev."
    if record.screened:
        text += f" {record.screened} settings of retrieval were screened before any was decoded."
    if statuses["stopped"]:
        text += " A stopped trial has the scores of its last check, part of the way through."
    found = Section(f"Sweep: {record.name}", text, table=_table(record, name))
    if ranked := record.ranked:
        verb = "chose" if record.is_searched else "is unfinished, and so far favours"
        found.finding = (
            f"The sweep {record.name} {verb} {ranked[0].description}, with "
            f"{ranked[0].objective:.1f} {METRICS[record.metric]} on dev."
        )
        found.charts = _trade_off(record) + ([_by_key(record)] if len(ranked) > 1 else [])
    return found


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _by_key(record: Record) -> Chart:
    chart, places = panels(record.keys, "", f"dev {METRICS[record.metric]}")
    trials = record.ranked[::-1]  # so that the winner is drawn on top
    for key, place in zip(record.keys, places, strict=True):
        values = [trial.settings[key] for trial in trials]
        if not all(map(_is_number, values)):
            texts = [text_of(key, value) for value in values]
            names = list(dict.fromkeys(texts[::-1]))
            values = list(map(names.index, texts))
            chart.update_xaxes(named_ticks(names), showticklabels=len(names) <= MOST_NAMED, **place)
        elif min(values) > 0 and max(values) >= 20 * min(values):
            chart.update_xaxes(type="log", dtick="D2", minorloglabels="complete", **place)
        chart.add_scatter(
            x=values,
            y=[trial.objective for trial in trials],
            mode="markers",
            marker={"color": [COLOURS[0]] * (len(trials) - 1) + [COLOURS[1]], "size": 10},
            hovertext=[f"{label(x.title)}<br>{x.objective:.2f}" for x in trials],
            hoverinfo="text",
            **place,
        )
    chart.update_layout(showlegend=False, margin_t=30)
    return Chart("The objective of each finished trial. Orange is the winner", chart, is_wide=True)


def _trade_off(record: Record) -> list[Chart]:
    """Such as across alpha and beta."""
    points = [(x, point) for x in record.trials if (point := old_and_new(x.scores, x.order))]
    if len(points) < 2 or len({tuple(trial.order) for trial, _ in points}) > 1:
        return []
    *old, new = points[0][0].order
    metric, winner = METRICS[record.metric], record.ranked[0]
    chart = figure(label(f"{metric} on the new domain: {new}"), height=420)
    chart.update_yaxes(title_text=label(f"{metric} on the old: {', '.join(old)}"))
    groups = {
        "winner": (COLOURS[1], "star", 16),
        "finished": (COLOURS[0], "circle", 10),
        "stopped": (GREY, "circle-open", 9),
    }
    for name, (colour, symbol, size) in groups.items():
        own = [x for x in points if name == ("winner" if x[0] is winner else x[0].status)]
        values = [", ".join(text_of(*each) for each in x.settings.items()) for x, _ in own]
        chart.add_scatter(
            x=[round(new_score, 2) for _, (_, new_score) in own],
            y=[round(old_score, 2) for _, (old_score, _) in own],
            name="stopped early" if name == "stopped" else name,
            mode="markers+text" if len(own) <= MOST_LABELLED else "markers",
            text=list(map(label, values)),
            textposition="top center",
            textfont_color=colour,
            cliponaxis=False,
            hovertext=[label(trial.title) for trial, _ in own],
            marker={"color": colour, "symbol": symbol, "size": size},
        )
    caption = f"Old against new, across {' and '.join(record.keys)}. Up and right is better"
    return [Chart(caption, chart.update_layout(margin_t=50), is_wide=True)]


def _table(record: Record, name: str) -> Table:
    def setting(trial: Trial, key: str) -> Cell:
        value = trial.settings.get(key, "")  # screening has chosen nothing for a stopped trial
        return Number(value, "") if _is_number(value) else text_of(key, value)

    domains = list(dict.fromkeys(domain for trial in record.trials for domain in trial.scores))
    rest = [each for each in record.trials if each.status != "finished"]
    rows = [
        [
            Number(trial.number, "d"),
            *(setting(trial, key) for key in record.keys),
            number(trial.objective),
            *(number(trial.scores.get(domain)) for domain in domains),
            number(trial.seconds / 60, ".1f"),
            trial.status + (f": {trial.error}" if trial.error else ""),
        ]
        for trial in [*record.ranked, *rest]
    ]
    return Table(
        name, ["trial", *record.keys, "objective", *domains, "worker minutes", "status"], rows
    )
