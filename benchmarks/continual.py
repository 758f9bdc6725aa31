"""The experiments on learning domain after domain."""

from typing import Any

from adaptmt.report.tables import Table, number
from tables import table
from workspace import FIVE_DOMAINS, Finished, Workspace

PAIRS = 1500  # of each domain
THREE_DOMAINS = ["it", "subtitles", "koran"]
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
    methods = ["base", "single", "finetune", "replay", "scd", "scd-plus"]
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
    domains = THREE_DOMAINS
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
    return table(
        ["Test BLEU, 1 seed", *(f"{x}, {pairs:,} pairs" for pairs in sizes for x in TWO_DOMAINS)],
        (
            [x, *(y for job in jobs.values() for y in job.marked(x, TWO_DOMAINS))]
            for x in EVERY_METHOD
        ),
    )


def decoder_only(at: Workspace) -> Table:
    domains, methods = ["medical", "koran"], ["base", "finetune", "scd-plus", "parallel-knn"]
    model = {"model": at.decoder_only, "src": "de", "tgt": "en", "lora.rank": 16}
    quick = {"train.epochs": 1, "scd_plus.sentences": 150, "eval.limit": 100, "seeds": [0]}
    # The model knows too little German to tell which pairs are misaligned.
    keys = {"domains": domains, "methods": methods, "knn.data": "all", "train.clean": False}
    job = at.train(300, model | quick | keys | {"eval.baseline": "base"})
    return table(["Test BLEU, 100 lines", *domains], job.marked_rows(domains))


def lora(at: Workspace) -> Table:
    variants = {"LoRA": {"method": "finetune", "lora.rank": 16}}
    keys = {"domains": ["medical"], "methods": ["base", "finetune"], "variants": variants}
    job = at.train(400, keys | {"eval.baseline": "base", "seeds": [0]})

    def megabytes(method: str) -> float | None:
        files = () if method == "base" else job.folder(method, "medical", "model").iterdir()
        return sum(each.stat().st_size for each in files) / 1e6 or None

    return table(
        ["400 medical pairs", "test BLEU", "MB on disk"],
        ([x, *job.marked(x, ["medical"]), megabytes(x)] for x in job.outcomes),
    )


def _heading(at: Workspace) -> str:
    return f"Test BLEU, {at.seeds} seed{'s' * (at.seeds > 1)}"


def _scores(job: Finished, method: str, domains: list[str]) -> list[str | float | None]:
    """Return the BLEU on each domain, and then their mean with its spread."""
    return [*job.bleu(method, domains), _spread(job.measure(method, "bleu"))]


def _spread(row: dict[str, Any] | None) -> str | float | None:
    if row and row["spread"]:
        return f"{row['mean']:z.1f} ± {row['spread']:.1f}"
    return row and row["mean"]
