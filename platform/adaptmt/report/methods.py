"""Which method? Each one's quality, how sure that is, and what it cost."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from adaptmt.evaluation.bootstrap import Bootstrap, interval
from adaptmt.experiments.results import Row
from adaptmt.report.results import Results, mean_by_domain
from adaptmt.report.section import Chart, Section, colour_of, figure, label, named_ticks
from adaptmt.report.tables import Number, Table, number


@dataclass
class _Method:
    """Over all its orders and seeds."""

    name: str
    scores: dict[str, float]  # by domain
    samples: dict[str, np.ndarray]  # likewise, for each resample. Empty without the references
    general: float | None
    measures: dict[str, float]

    @property
    def bleu(self) -> float:
        return fmean(self.scores.values())

    @property
    def bounds(self) -> tuple[float, float] | None:
        return interval(np.mean(list(self.samples.values()), 0)) if self.samples else None

    @property
    def minutes(self) -> float | None:
        seconds = self.measures.get("compute_seconds", self.measures.get("training_seconds"))
        return 0.0 if self.name == "base" else seconds and seconds / 60

    def gain(self, other: _Method) -> tuple[float, float, float] | None:
        """On the domains that both have, with the bounds of that."""
        both = [name for name in self.samples if name in other.samples]
        if self is other or not both:
            return None
        paired = np.mean([self.samples[name] - other.samples[name] for name in both], 0)
        return fmean(self.scores[name] - other.scores[name] for name in both), *interval(paired)


def section(results: Results) -> Section | None:
    if not results.rows:
        return None
    tests: dict[str, Bootstrap] = {}
    methods = sorted((_method(results, x, tests) for x in results.methods), key=lambda x: -x.bleu)
    baseline = next((each for each in methods if each.name == results.baseline), None)
    text = (
        "Mean BLEU over the domains at the end, and over a method's orders and seeds. Bars are 95% "
        "intervals from 1,000 resamples of the sentences. They can overlap where the paired gain "
        "in the table is clear of zero."
        if results.has_texts
        else "This output is from an earlier release. For intervals and changed sentences, run its "
        "job again, which redoes no work."
    )
    charts = [_ranking(results, methods), *_costs(results, methods)] if len(methods) > 1 else []
    table = _table(results, methods, baseline)
    return Section("Methods", text, _finding(results, methods), charts, table)


def _method(results: Results, name: str, tests: dict[str, Bootstrap]) -> _Method:
    def resampled(row: Row) -> np.ndarray:
        if row["domain"] not in tests:
            tokenizer = dict(x.split(":") for x in row["signature"].split("|"))["tok"]
            tests[row["domain"]] = Bootstrap(results.lines(row, "references"), tokenizer)
        return tests[row["domain"]].samples(results.lines(row, "hypotheses"))

    routes, samples = results.of(name), defaultdict(list)
    finals = [row for route in routes for row in route.finals if row["domain"] in results.domains]
    for row in finals if results.has_texts else ():
        samples[row["domain"]].append(resampled(row))
    general = [x["bleu"] for route in routes for x in route.rows if x["general"] and x.get("kept")]
    common = set.intersection(*(set(route.measures) for route in routes))
    return _Method(
        name,
        mean_by_domain(finals),
        {domain: np.mean(each, 0) for domain, each in samples.items()},
        fmean(general) if general else None,
        {key: fmean(route.measures[key] for route in routes) for key in common},
    )


def _finding(results: Results, methods: list[_Method]) -> str:
    best, *others = methods
    score = f"{best.bleu:.1f} mean BLEU on {results.split}"
    if not others:
        return f"{best.name} scores {score}."
    found = f"{best.name} is the best method, with {score}."
    if gain := best.gain(others[0]):
        size, low, high = gain
        doubt = "" if low > 0 else ", which may be chance"
        bounds = f"95% interval {low:z.1f} to {high:.1f}"
        found += f" It leads {others[0].name} by {size:.1f} ({bounds}){doubt}."
    return found


def _error_bars(method: _Method) -> dict[str, object] | None:
    if (bounds := method.bounds) is None:
        return None
    above, below = max(bounds[1] - method.bleu, 0), max(method.bleu - bounds[0], 0)
    return {"array": [above], "arrayminus": [below], "thickness": 1.5, "width": 4}


def _ranking(results: Results, methods: list[_Method]) -> Chart:
    chart = figure("mean BLEU", height=max(340, 80 + 34 * len(methods)))
    for place, each in enumerate(methods):
        chart.add_scatter(
            x=[each.bleu],
            y=[place],
            error_x=_error_bars(each),
            mode="markers+text",
            text=f"{each.bleu:.1f}",
            textposition="top center",
            marker={"color": colour_of(each.name, results.methods), "size": 10},
            hoverinfo="skip",
        )
    chart.update_yaxes(named_ticks([x.name for x in methods]), range=[len(methods) - 0.5, -0.7])
    return Chart("Quality", chart.update_layout(showlegend=False))


def _costs(results: Results, methods: list[_Method]) -> list[Chart]:
    timed = [each for each in methods if each.minutes is not None]
    if len(timed) < 2:
        return []
    chart = figure("worker minutes to adapt, for one order", "mean BLEU")
    for each in timed:
        chart.add_scatter(
            x=[each.minutes],
            y=[each.bleu],
            error_y=_error_bars(each),
            name=label(each.name),
            mode="markers",
            marker={"color": colour_of(each.name, results.methods), "size": 10},
        )
    return [Chart("Quality against compute", chart)]


def _table(results: Results, methods: list[_Method], baseline: _Method | None) -> Table:
    columns = ["method", "mean BLEU", "95% low", "95% high"]
    columns += [f"gain on {results.baseline}", "gain low", "gain high", *results.domains]
    columns += ["general text", "forgetting", "retention", "worker minutes"]
    rows = [
        [
            each.name,
            Number(each.bleu),
            *map(number, each.bounds or [None] * 2),
            *map(number, (baseline and each.gain(baseline)) or [None] * 3),
            *(number(each.scores.get(domain)) for domain in results.domains),
            number(each.general),
            number(each.measures.get("forgetting")),
            number(each.measures.get("retention"), "z.0%"),
            number(each.minutes, ".1f"),
        ]
        for each in methods
    ]
    return Table("methods", columns, rows)
