"""Which method? Each one's quality, how sure that is, and what it cost."""

from dataclasses import dataclass
from statistics import fmean

from adaptmt.evaluation.bootstrap import SIGNIFICANT, interval
from adaptmt.evaluation.scores import USUAL
from adaptmt.report.job_scores import JobScores
from adaptmt.report.paper import methods_table
from adaptmt.report.section import Chart, Section, colour_of, figure, label, named_ticks
from adaptmt.report.tables import Number, Table, number
from adaptmt.runs.outcomes import by_domain, mean_over_domains, metrics_in
from adaptmt.runs.records import Row

Gains = dict[str, tuple[float, float | None]]  # each method's on the baseline, with its p


@dataclass
class _Method:
    """A method's results over all its orders and seeds."""

    name: str
    finals: list[Row]
    bounds: tuple[float, float]
    general: float | None
    measures: dict[str, float]

    @property
    def bleu(self) -> float:
        return mean_over_domains(self.finals)

    @property
    def minutes(self) -> float | None:
        seconds = self.measures.get("compute_seconds")
        return 0.0 if self.name == "base" else seconds and seconds / 60


def section(job: JobScores) -> Section:
    methods = sorted((_method(job, name) for name in job.methods), key=lambda each: -each.bleu)
    text = (
        "Mean BLEU over the domains at the end, and over a method's orders and seeds. A bar spans "
        "the 95% intervals of all those runs, from 1,000 resamples of the sentences. Bars can "
        "overlap where the paired test in the table is clear."
    )
    charts = [_ranking(job, methods), *_costs(job, methods)] if len(methods) > 1 else []
    baseline = next((each for each in methods if each.name == job.baseline), None)
    gains = {x.name: _gain(job, x, baseline) for x in methods if baseline and x is not baseline}
    table, against = _table(job, methods, gains), _against_the_baseline(job, gains)
    return Section("Methods", text, _finding(job, methods), charts, table, more_findings=against)


def _method(job: JobScores, name: str) -> _Method:
    outcomes = job.of(name)
    finals = [row for each in outcomes for row in each.finals if row["domain"] in job.domains]
    general = [row["bleu"] for each in outcomes for row in each.kept if row["general"]]
    measures = list(map(job.measures, outcomes))
    common = {key: fmean(x[key] for x in measures) for key in set.intersection(*map(set, measures))}
    runs = (run for each in outcomes for run in each.by_seed.values())
    lows, highs = zip(
        *(
            interval(job.resampler.mean(x for x in y.finals if x["domain"] in job.domains))
            for y in runs
        ),
        strict=True,
    )
    bounds = min(lows), max(highs)  # pooling the runs would look surer than any of them is
    return _Method(name, finals, bounds, fmean(general) if general else None, common)


def _gain(job: JobScores, ours: _Method, theirs: _Method) -> tuple[float, float | None]:
    """Return the gain on the domains that both have, and the largest p over orders and seeds."""
    both = by_domain(ours.finals).keys() & by_domain(theirs.finals).keys()
    means = [mean_over_domains(x for x in y.finals if x["domain"] in both) for y in (ours, theirs)]
    pairs = [(each, each.counterpart(job.of(theirs.name))) for each in job.of(ours.name)]
    if not all(other for _, other in pairs):  # the other has several orders, and this has none
        pairs = [(each, each.counterpart(job.of(ours.name))) for each in job.of(theirs.name)]
    p_values = (job.resampler.p_value(each, other) for each, other in pairs if other)
    return means[0] - means[1], max(filter(None, p_values), default=None)


def _finding(job: JobScores, methods: list[_Method]) -> str:
    best, *others = methods
    score = f"{best.bleu:.1f} mean BLEU on {job.split}"
    if not others:
        return f"{best.name} scores {score}."
    gain, p_value = _gain(job, best, others[0])
    test = f" (p = {p_value:.3f})" if p_value else ""
    doubt = "" if p_value and p_value < SIGNIFICANT else ", which may be chance"
    lead = f"It leads {others[0].name} by {gain:.1f}{test}{doubt}."
    return f"{best.name} is the best method, with {score}. {lead}"


def _against_the_baseline(job: JobScores, gains: Gains) -> list[str]:
    texts = {row["references"]: row for row in job.rows if row["domain"] in job.domains}
    lines = sum(len(job.resampler.lines(row, "references")) for row in texts.values())
    found = []
    for name, (gain, p_value) in gains.items():
        side = "above" if gain >= 0 else "below"
        sentence = f"{name} is {abs(gain):.1f} {side} {job.baseline} on {lines:,} {job.split} lines"
        largest = "at most " if len(job.of(name)) > 1 or len(job.of(name)[0].by_seed) > 1 else "= "
        sentence += f" (p {largest}{p_value:.3f})" if p_value else ""
        found.append(sentence + ("." if (p_value or 1) < SIGNIFICANT else ", which may be chance."))
    return found


def _error_bars(method: _Method) -> dict[str, object]:
    above, below = max(method.bounds[1] - method.bleu, 0), max(method.bleu - method.bounds[0], 0)
    return {"array": [above], "arrayminus": [below], "thickness": 1.5, "width": 4}


def _ranking(job: JobScores, methods: list[_Method]) -> Chart:
    chart = figure("mean BLEU", height=max(340, 80 + 34 * len(methods)))
    for place, each in enumerate(methods):
        chart.add_scatter(
            x=[each.bleu],
            y=[place],
            error_x=_error_bars(each),
            mode="markers+text",
            text=f"{each.bleu:.1f}",
            textposition="top center",
            marker={"color": colour_of(each.name, job.methods), "size": 10},
            hoverinfo="skip",
        )
    chart.update_yaxes(named_ticks([x.name for x in methods]), range=[len(methods) - 0.5, -0.7])
    return Chart("Quality", chart.update_layout(showlegend=False))


def _costs(job: JobScores, methods: list[_Method]) -> list[Chart]:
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
            marker={"color": colour_of(each.name, job.methods), "size": 10},
        )
    return [Chart("Quality against compute", chart)]


def _table(job: JobScores, methods: list[_Method], gains: Gains) -> Table:
    more = {k: x for k, x in metrics_in(job.rows).items() if k not in USUAL}
    columns = ["method", "mean BLEU", "95% low", "95% high"]
    columns += [f"gain on {job.baseline}", "p", *job.domains]
    columns += [*more.values(), "general text", "forgetting", "retention", "worker minutes"]
    rows = [
        [
            each.name,
            Number(each.bleu),
            *map(number, each.bounds),
            *map(number, gains.get(each.name, [None] * 2), ("z.2f", ".3f"), strict=True),
            *(number(by_domain(each.finals).get(domain)) for domain in job.domains),
            *(number(mean_over_domains(each.finals, metric)) for metric in more),
            number(each.general),
            number(each.measures.get("forgetting")),
            number(each.measures.get("retention"), "z.0%"),
            number(each.minutes, ".1f"),
        ]
        for each in methods
    ]
    p_values = {name: p_value for name, (_, p_value) in gains.items()}
    return Table("methods", columns, rows, methods_table(job, p_values))
