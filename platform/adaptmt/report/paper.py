"""The tables of a paper: the methods' final scores, and each one's stages by domains."""

from collections.abc import Sequence
from statistics import fmean, stdev

from adaptmt.evaluation.bootstrap import SIGNIFICANT
from adaptmt.report.job_scores import JobScores
from adaptmt.report.latex import escaped, tabular
from adaptmt.runs.outcomes import Outcome, by_domain, mean_over_domains


def methods_table(job: JobScores, p_values: dict[str, float | None]) -> str:
    """`p_values` are those of each method's mean against the baseline's."""
    general = [*by_domain(row for row in job.rows if row["general"])]
    runs = {x: [y for each in job.of(x) for y in each.by_seed.values()] for x in job.methods}
    means = {name: [_mean(job, each) for each in some] for name, some in runs.items()}
    kept = {k: by_domain(row for each in some for row in each.kept) for k, some in runs.items()}
    columns = [
        *(_with_the_best_in_bold([x.get(name) for x in kept.values()]) for name in job.domains),
        _with_the_best_in_bold([fmean(each) for each in means.values()]),
        *(_with_the_best_in_bold([x.get(name) for x in kept.values()]) for name in general),
    ]
    for place, (name, values) in enumerate(means.items()):
        spread = rf"\,{{\scriptsize$\pm${stdev(values):.1f}}}" if values[1:] else ""
        mark = r"\rlap{$^\dagger$}" * ((p_values.get(name) or 1) < SIGNIFICANT)
        columns[len(job.domains)][place] += spread + mark
    note = f"BLEU on {job.split}."
    if any(each[1:] for each in means.values()):
        note += r" $\pm$ is the standard deviation over seeds and orders."
    if any(p_values.values()):
        note += rf" $^\dagger$ differs from {escaped(job.baseline or '')}"
        note += f" with $p<{SIGNIFICANT}$ in every run, by paired bootstrap resampling."
    head = [*map(escaped, ["method", *job.domains, "mean", *general])]
    body = zip(map(escaped, job.methods), *columns, strict=True)
    return tabular("l" + "r" * len(columns), head, body, f"{note} {_signatures(job)}")


def stage_tables(job: JobScores) -> str:
    """Return a matrix for each sequential method's first order, with means over the seeds."""
    orders = (next(x for x in job.in_the_jobs_order if x.method == name) for name in job.sequences)
    return "\\bigskip\n".join(_matrix(job, each) for each in orders)


def _matrix(job: JobScores, outcome: Outcome) -> str:
    stages, domains = job.stages_by_domains(outcome)
    body = [
        [
            f"{stage}. {escaped(outcome.order[stage - 1])}" if stage else "base",
            *(_number(scores.get(x), outcome.learns(x) == stage) for x in domains),
        ]
        for stage, scores in stages.items()
    ]
    note = f"BLEU of {escaped(outcome.method)} on {job.split}, with the domain just learnt in bold."
    head = ["after stage", *map(escaped, domains)]
    return tabular("l" + "r" * len(domains), head, body, f"{note} {_signatures(job)}")


def _mean(job: JobScores, run: Outcome) -> float:
    return mean_over_domains(row for row in run.finals if row["domain"] in job.domains)


def _with_the_best_in_bold(values: Sequence[float | None]) -> list[str]:
    """Scores that are printed alike are both in bold."""
    best = max((round(each, 1) for each in values if each is not None), default=None)
    return [_number(each, each is not None and round(each, 1) == best) for each in values]


def _number(value: float | None, is_bold: bool) -> str:
    return "" if value is None else rf"\textbf{{{value:.1f}}}" if is_bold else f"{value:.1f}"


def _signatures(job: JobScores) -> str:
    signatures = dict.fromkeys(row["signature"] for row in job.rows)
    return "sacreBLEU: " + "; ".join(map(escaped, signatures)) + "."
