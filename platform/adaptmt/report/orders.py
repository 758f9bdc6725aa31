"""Which order? All of them ranked, and what each place in an order does."""

from collections import defaultdict
from statistics import fmean

from adaptmt.report.results import Results, Route
from adaptmt.report.section import Chart, Section, colour_of, figure, heat, label, named_ticks
from adaptmt.report.tables import Number, Table, number

MOST_NAMED = 24  # beyond this, an order is named only under the pointer and in the table


def section(results: Results) -> Section | None:
    methods = {name: routes for name, routes in results.sequences.items() if len(routes) > 1}
    if not methods:
        return None
    best, *_, worst = max(methods.values(), key=lambda routes: routes[0].bleu)
    finding = (
        f"The best order for {best.method} is {best.title}, with {best.bleu:.1f}. "
        f"The worst, {worst.title}, has {worst.bleu:.1f}."
    )
    text = f"Mean BLEU on {results.split} after the last stage."
    if results.split == "test":
        text += " The best of many is flattered by chance: to choose an order, sweep it on dev."
    gaps = {name: _gaps(routes) for name, routes in methods.items() if _are_alike(routes)}
    limit = max((abs(gap) for each in gaps.values() for gap in each.values()), default=0)
    places = [_places(name, each, limit) for name, each in gaps.items()]
    charts = [_ranking(results, methods), *places]
    return Section("Orders", text, finding, charts, _table(results, methods))


def _ranking(results: Results, methods: dict[str, list[Route]]) -> Chart:
    orders = list(dict.fromkeys(x.title for x in results.routes if x.method in methods))
    named = len(orders) <= MOST_NAMED
    if named:
        chart = figure("mean BLEU", height=100 + 30 * len(orders))
        chart.update_yaxes(named_ticks(orders), range=[len(orders) - 0.5, -0.5])
    else:
        chart = figure("rank within the method", "mean BLEU")
    for name, routes in methods.items():
        scores, ranks = [x.bleu for x in routes], list(range(1, len(routes) + 1))
        chart.add_scatter(
            x=scores if named else ranks,
            y=[orders.index(each.title) for each in routes] if named else scores,
            name=label(name),
            mode="markers",
            marker={"color": colour_of(name, results.methods), "size": 11 if named else 6},
            hovertext=[f"{label(each.title)}<br>{each.bleu:.2f}" for each in routes],
            hoverinfo="text+name",
        )
    caption = "Ranked" if named else f"All {len(orders)} orders. Point at one to see which it is"
    return Chart(caption, chart.update_layout(showlegend=True), is_wide=True)


def _are_alike(routes: list[Route]) -> bool:
    """With other domains in each order, a mean would show how easy those are."""
    return len({frozenset(each.order) for each in routes}) == 1


def _gaps(routes: list[Route]) -> dict[tuple[str, int], float]:
    """How far the orders with a domain in a place are above the mean order."""
    found, overall = defaultdict(list), fmean(each.bleu for each in routes)
    for route in routes:
        for place, domain in enumerate(route.order):
            found[domain, place].append(route.bleu - overall)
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


def _table(results: Results, methods: dict[str, list[Route]]) -> Table:
    columns = ["rank", "method", "order", "mean BLEU", *results.domains]
    rows = [
        [
            Number(rank, "d"),
            each.method,
            each.title,
            Number(each.bleu),
            *(number(each.at_the_end.get(domain)) for domain in results.domains),
            number(each.measures.get("forgetting")),
            number(each.measures.get("backward_transfer")),
        ]
        for rank, each in enumerate((x for x in results.routes if x.method in methods), 1)
    ]
    return Table("orders", [*columns, "forgetting", "backward transfer"], rows)
