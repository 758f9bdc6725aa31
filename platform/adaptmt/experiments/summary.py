"""Rows of summary.jsonl: each method's final measures, over its seeds."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, stdev

from adaptmt.evaluation.transfer import Progress, retention
from adaptmt.experiments.plans.job import Plan
from adaptmt.experiments.plans.outcomes import Outcome
from adaptmt.experiments.results import Row, dropped_rows, rows_of, write_texts
from adaptmt.experiments.step import Lane, Step, in_order
from adaptmt.experiments.store import DROPPED, RESULTS, SUMMARY, Store, seconds_of, summary_of
from adaptmt.storage.access import send
from adaptmt.storage.files import write_json_lines

PROGRESS_MEASURES = ("retention", "backward_transfer", "forward_transfer", "forgetting")

Measure = tuple[str, str | None, float | None]  # its name, its domain if it has one, its value


def write_results(plan: Plan, store: Store) -> tuple[list[Row], list[Row]]:
    """Write and return the scores and the summary of a plan that has finished."""
    rows = [row for course in plan.courses for row in rows_of(course, store)]
    summary = _summarise(plan, store)
    write_texts(plan.courses, store)
    dropped = dropped_rows(plan.domains, plan.steps, store)
    for name, written in ((DROPPED, dropped), (SUMMARY, summary), (RESULTS, rows)):
        write_json_lines(store.output / name, written)
        send(store.output / name)
    return rows, summary


def _summarise(plan: Plan, store: Store) -> list[Row]:
    groups = defaultdict(list)
    bases, joints = ([x for x in plan.outcomes if x.method == name] for name in ("base", "joint"))
    for outcome in plan.outcomes:
        base, joint = outcome.counterpart(bases), outcome.counterpart(joints)
        for measure, domain, value in _measures(outcome, base, joint, store):
            if value is not None:
                key = outcome.method, outcome.order, outcome.split, measure, domain
                groups[key].append((outcome, value))

    rows = []
    for (method, order, split, measure, domain), found in groups.items():
        values = [value for _, value in found]
        tests = [x.comparisons.get(domain) for x, _ in found if measure == "bleu"]
        p_values = [summary_of(each, store.root)["p_value"] for each in tests if each]
        rows.append(
            {
                "method": method,
                "order": list(order),
                "split": split,
                "measure": measure,
                "domain": domain,
                "mean": fmean(values),
                "spread": stdev(values) if len(values) > 1 else None,
                "seeds": [outcome.seed for outcome, _ in found],
                "values": values,
                "baseline": plan.baseline if p_values else None,
                "p_value": max(p_values, default=None),  # so it holds for every seed
            }
        )
    return rows


def _measures(
    outcome: Outcome, base: Outcome | None, joint: Outcome | None, store: Store
) -> Iterator[Measure]:
    def scores(of: Outcome, metric: str = "bleu") -> dict[str, float]:
        return {name: summary_of(each, store.root)[metric] for name, each in of.scores.items()}

    def mean(found: dict[str, float]) -> float:
        return fmean(found[domain] for domain in outcome.domains)

    for metric in ("bleu", "chrf"):
        found = scores(outcome, metric)
        yield from ((metric, domain, value) for domain, value in found.items())
        yield metric, None, mean(found)
    if base and joint:
        yield "retention", None, retention(*(mean(scores(x)) for x in (outcome, base, joint)))
    if outcome.courses[0].is_sequence:
        progress = _progress(outcome, store)
        yield "backward_transfer", None, progress.backward_transfer()
        yield "forward_transfer", None, progress.forward_transfer(scores(base) if base else {})
        yield "forgetting", None, progress.forgetting()
    # All that the final systems needed, but not their scoring.
    needed = in_order(step for each in outcome.scores.values() for step in each.translation.inputs)
    yield "training_seconds", None, _seconds([x for x in needed if x.lane is Lane.TRAIN], store)
    yield "compute_seconds", None, _seconds(needed, store)


def _progress(outcome: Outcome, store: Store) -> Progress:
    (course,), scores = outcome.courses, defaultdict[int, dict[str, float]](dict)
    for each in course.measurements:
        if each.split == outcome.split:
            scores[each.stage][each.domain] = summary_of(each.score, store.root)["bleu"]
    return Progress(dict(scores), {name: course.learnt_at[name] for name in outcome.domains})


def _seconds(steps: list[Step], store: Store) -> float | None:
    found = [each for step in steps if (each := seconds_of(step, store.root)) is not None]
    return sum(found) if found and len(found) == len(steps) else None
