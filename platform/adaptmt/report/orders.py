"""Which order? All of them ranked, and what each place in an order does."""

from collections import defaultdict
from statistics import fmean

from adaptmt.report.job_scores import JobScores
from adaptmt.report.section import Chart, Section, colour_of, figure, heat, label, named_ticks
from adaptmt.report.tables import Number, Table, number
from adaptmt.runs.outcomes import Outcome, by_domain

MOST_NAMED = 24  # beyond this, an order is named only under the pointer and in the table


def section(job: JobScores) -> Section | None:
    methods = {name: outcomes for name, outcomes in job.sequences.items() if len(outcomes) > 1}
    if not methods:
        return None
    best, *_, worst = max(methods.values(), key=lambda outcomes: outcomes[0].bleu)
    finding = (
        f"The best order for {best.method} is {best.title}, with {best.bleu:.1f}. "
        f"The worst, {worst.title}, has {worst.bleu:.1f}."
    )
    text = f"Mean BLEU on {job.split} after the last stage."
    if job.split == "test":
        text += " The best of many is flattered by chance: to choose an order, sweep it on dev."
    gaps = {name: _gaps(outcomes) for name, outcomes in methods.items() if _are_alike(outcomes)}
    limit = max((abs(gap) for each in gaps.values() for gap in each.values()), default=0)
    places = [_places(name, each, limit) for name, each in gaps.items()]
    charts = [_ranking(job, methods), *places]
    return Section("Orders", text, finding, charts, _table(job, methods))


def _ranking(job: JobScores, methods: dict[str, list[Outcome]]) -> Chart:
    orders = list(dict.fromkeys(x.title for x in job.outcomes if x.method in methods))
    named = len(orders) <= MOST_NAMED
    if named:
        chart = figure("mean BLEU", height=100 + 30 * len(orders))
        chart.update_yaxes(named_ticks(orders), range=[len(orders) - 0.5, -0.5])
    else:
        chart = figure("rank within the method", "mean BLEU")
    for name, outcomes in methods.items():
        scores, ranks = [x.bleu for x in outcomes], list(range(1, len(outcomes) + 1))
        chart.add_scatter(
            x=scores if named else ranks,
            y=[orders.index(each.title) for each in outcomes] if named else scores,
            name=label(name),
            mode="markers",
            marker={"color": colour_of(name, job.methods), "size": 11 if named else 6},
            hovertext=[f"{label(each.title)}<br>{each.bleu:.2f}" for each in outcomes],
            hoverinfo="text+name",
        )
    caption = "Ranked" if named else f"All {len(orders)} orders. Point at one to see which it is"
    return Chart(caption, chart.update_layout(showlegend=True), is_wide=True)


def _are_alike(outcomes: list[Outcome]) -> bool:
    """With other domains in each order, a mean would show how easy those are."""
    return len({frozenset(each.order) for each in outcomes}) == 1


def _gaps(outcomes: list[Outcome]) -> dict[tuple[str, int], float]:
    """Return how far the orders with a domain in a place are above the mean order."""
    found, overall = defaultdict(list), fmean(each.bleu for each in outcomes)
    for outcome in outcomes:
        for place, domain in enumerate(outcome.order):
            found[domain, place].append(outcome.bleu - overall)
    return {key: fmean(values) for key, values in found.items()}


def _places(method: str, found: dict[tuple[str, int], float], limit: float) -> Chart:
    domains = sorted({domain for domain, _ in found})
    places = range(len(domains))
    gaps = [[found.get((domain, place)) for place in places] for domain in domains]
    cells = heat(gaps, limit, "BLEU")
    cells.text = [["" if gap is None else f"{gap:+z.2f}" for gap in row] for row in gaps]
    chart = figure("its place in the order", height=110 + 36 * len(domains)).add_trace(cells)
    chart.update_xaxes(named_ticks([n + 1 for n in places]), showgrid=False)
    chart.update_yaxes(named_ticks(domains), autorange="reversed", showgrid=False)
    return Chart(f"{method}: what a domain's place adds to the final mean", chart)


def _table(job: JobScores, methods: dict[str, list[Outcome]]) -> Table:
    columns = ["rank", "method", "order", "mean BLEU", *job.domains]
    rows = [
        [
            Number(rank, "d"),
            each.method,
            each.title,
            Number(each.bleu),
            *(number(by_domain(each.finals).get(domain)) for domain in job.domains),
            number(job.measures(each).get("forgetting")),
            number(job.measures(each).get("backward_transfer")),
        ]
        for rank, each in enumerate((x for x in job.outcomes if x.method in methods), 1)
    ]
    return Table("orders", [*columns, "forgetting", "backward transfer"], rows)
