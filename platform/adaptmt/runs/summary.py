"""Rows of summary.jsonl: each method's final measures, over its seeds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean, stdev

from adaptmt.evaluation.transfer import Progress, retention
from adaptmt.methods.shared.translation import Translation
from adaptmt.runs.outcomes import (
    Outcome,
    Resampler,
    by_domain,
    mean_over_domains,
    metrics_in,
    outcomes_in,
)
from adaptmt.runs.plan import Plan
from adaptmt.runs.records import Row
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import in_order

PROGRESS_MEASURES = ("retention", "backward_transfer", "forward_transfer", "forgetting")

Measure = tuple[str, str | None, float | None]  # its name, its domain if it has one, its value


def summarise(plan: Plan, scores: list[Row], store: ArtifactStore) -> list[Row]:
    outcomes, resampler, rows = outcomes_in(scores), Resampler(store.output), []
    translations = {each.name: each for each in plan.steps if isinstance(each, Translation)}
    names = "base", "joint", plan.job.baseline
    others = [[each for each in outcomes if each.method == name] for name in names]
    for outcome in outcomes:
        base, joint, baseline = map(outcome.counterpart, others)
        measures = defaultdict[tuple[str, str | None], dict[int, float]](dict)
        for seed, one in outcome.by_seed.items():
            peers = (each and each.by_seed[seed] for each in (base, joint))
            for measure, domain, value in (
                *_scores(one, *peers),
                *_seconds(one, translations, store),
            ):
                if value is not None:
                    measures[measure, domain][seed] = value
        for (measure, domain), by_seed in measures.items():
            values, p_value = list(by_seed.values()), None
            if measure == "bleu" and baseline and baseline.method != outcome.method:
                p_value = resampler.p_value(outcome, baseline, domain)
            rows.append(
                {
                    "method": outcome.method,
                    "order": list(outcome.order),
                    "split": outcome.split,
                    "measure": measure,
                    "domain": domain,
                    "mean": fmean(values),
                    "spread": stdev(values) if len(values) > 1 else None,
                    "seeds": list(by_seed),
                    "values": values,
                    "baseline": p_value and plan.job.baseline,
                    "p_value": p_value,
                }
            )
    return rows


def _scores(outcome: Outcome, base: Outcome | None, joint: Outcome | None) -> Iterator[Measure]:
    domains = by_domain(outcome.finals)
    for metric in metrics_in(outcome.rows):
        yield from ((metric, *each) for each in by_domain(outcome.kept, metric).items())
        yield metric, None, mean_over_domains(outcome.finals, metric)
    if base and joint:
        peers = ([row for row in each.kept if row["domain"] in domains] for each in (base, joint))
        yield "retention", None, retention(outcome.bleu, *map(mean_over_domains, peers))
    if outcome.traits.is_sequential:
        stages = {stage: by_domain(rows) for stage, rows in outcome.by_stage.items()}
        progress = Progress(stages, {x: max(outcome.learns(x) or 0, min(stages)) for x in domains})
        yield "backward_transfer", None, progress.backward_transfer()
        yield (
            "forward_transfer",
            None,
            progress.forward_transfer(by_domain(base.kept if base else ())),
        )
        yield "forgetting", None, progress.forgetting()


def _seconds(
    outcome: Outcome, translations: Mapping[str, Translation], store: ArtifactStore
) -> Iterator[Measure]:
    """They cover all that the final systems needed, but not their scoring."""
    finals = (translations[row["hypotheses"].split("/")[-2]] for row in outcome.kept)
    needed = in_order(step for each in finals for step in each.inputs)
    for name, steps in (("training", [x for x in needed if x.trains]), ("compute", needed)):
        yield f"{name}_seconds", None, sum(map(store.seconds, steps)) if steps else None
