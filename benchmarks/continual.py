"""The experiments on learning domain after domain."""

from typing import Any

from adaptmt.evaluation.bootstrap import SIGNIFICANT
from adaptmt.report.tables import Table, number
from tables import table
from workspace import Finished, Workspace

PAIRS = 1500  # of each domain
FIVE_DOMAINS = ["medical", "koran", "law", "it", "subtitles"]
TWO_DOMAINS = ["koran", "subtitles"]
EVERY_METHOD = [
    *("base", "single", "adapter", "joint", "merge", "finetune", "replay"),
    *("l2", "ewc", "tkd", "lfr", "scd", "scd-plus"),
]


def demo(at: Workspace) -> Table:
    job = at.run("demo", "demo", {})
    return table(
        [_heading(at), "recipes", "tenancy", "mean", "forgetting"],
        (
            [x, *_scores(job, x, ["recipes", "tenancy"]), _spread(job.measure(x, "forgetting"))]
            for x in job.outcomes
        ),
    )


def five_domains(at: Workspace) -> Table:
    methods = ["base", "finetune", "scd", "scd-plus"]
    keys = {"domains": FIVE_DOMAINS, "general": at.data / "general", "methods": methods}
    job, rivals = at.train(PAIRS, keys), ["finetune", "scd-plus"]
    tests = [f"p against {each}" for each in rivals]

    def incomplete(method: str) -> int:
        return round(sum(x["incomplete_lines"] for x in job.outcomes[method].finals) / at.seeds)

    return table(
        [_heading(at), *FIVE_DOMAINS, "mean", *tests, "incomplete lines", "general"],
        (
            [
                method,
                *_scores(job, method, FIVE_DOMAINS),
                *(number(job.p_value(method, each), ".3f") for each in rivals),
                incomplete(method),
                _spread(job.measure(method, "bleu", "general")),
            ]
            for method in methods
        ),
    )


def contrastive_term(at: Workspace) -> Table:
    domains = ["it", "subtitles", "koran"]
    variants = {"beta-0.5": {"method": "scd", "scd.beta": 0.5}}
    job = at.train(PAIRS, {"domains": domains, "methods": ["scd"], "variants": variants})
    return table(
        [_heading(at), *domains, "mean", "p"],
        (
            [x, *_scores(job, x, domains), number(job.p_value(x, "scd"), ".3f")]
            for x in job.outcomes
        ),
    )


def two_domains(at: Workspace, *sizes: int) -> Table:
    """They are too many methods for several seeds."""
    keys = {"domains": TWO_DOMAINS, "methods": EVERY_METHOD, "eval.baseline": "base", "seeds": [0]}
    jobs = {pairs: at.train(pairs, keys) for pairs in sizes}

    def marked(row: Any) -> str:
        return f"{row['mean']:.1f}" + " †" * ((row["p_value"] or 1) < SIGNIFICANT)

    return table(
        ["Test BLEU, 1 seed", *(f"{x}, {pairs:,} pairs" for pairs in sizes for x in TWO_DOMAINS)],
        (
            [x, *(marked(job.measure(x, "bleu", y)) for job in jobs.values() for y in TWO_DOMAINS)]
            for x in EVERY_METHOD
        ),
    )


def _heading(at: Workspace) -> str:
    return f"Test BLEU, {at.seeds} seed{'s' * (at.seeds > 1)}"


def _scores(job: Finished, method: str, domains: list[str]) -> list[str | float | None]:
    """Return the BLEU on each domain, and then their mean with its spread."""
    rows: list[Any] = [job.measure(method, "bleu", each) for each in domains]
    return [*(each["mean"] for each in rows), _spread(job.measure(method, "bleu"))]


def _spread(row: dict[str, Any] | None) -> str | float | None:
    if row and row["spread"]:
        return f"{row['mean']:z.1f} ± {row['spread']:.1f}"
    return row and row["mean"]
