"""The sentences that changed most from one stage to the next."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from sacrebleu.metrics import CHRF

from adaptmt.report.job_scores import JobScores
from adaptmt.report.section import Section
from adaptmt.report.tables import Cell, Number, Table
from adaptmt.runs.outcomes import Outcome, by_domain
from adaptmt.runs.records import Row

CASES = 3  # that got worse, and as many that got better, for each method
FULL_LENGTH = 60  # characters. Shorter ones count for less, or single words would fill the list
MOST_OTHERS = 4
ORDERS_AT_EACH_END = 12  # scoring the sentences of an order takes seconds

Marked = list[tuple[str, bool]]  # runs of words, and whether the other version lacks each


class Case(NamedTuple):
    method: str
    domain: str
    step: str  # what happened between the two versions
    change: float  # in chrF
    source: str
    reference: str
    before: str
    after: str
    others: dict[str, str]  # what other methods make of it, at the same stage of the same order

    @property
    def marked(self) -> tuple[Marked, Marked]:
        old, new = self.before.split(), self.after.split()
        edits = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        return (
            [(" ".join(old[a:b]), kind != "equal") for kind, a, b, _, _ in edits if a < b],
            [(" ".join(new[a:b]), kind != "equal") for kind, _, _, a, b in edits if a < b],
        )


class _Change(NamedTuple):
    weighted: float
    size: float
    line: int
    before: Row
    after: Row


def section(job: JobScores) -> Section | None:
    metric = CHRF()
    chrf = cache(lambda text, reference: metric.sentence_score(text, [reference]).score)
    cases, hidden = {}, set()
    for method in sorted(job.methods, key=lambda each: each not in job.sequences):
        outcomes = job.sequences.get(method) or job.of(method)[:1]
        for rank, outcome in enumerate(outcomes):
            is_listed = min(rank, len(outcomes) - 1 - rank) < ORDERS_AT_EACH_END
            if (found := _cases(job, outcome, chrf) if is_listed else []) or outcomes[1:]:
                cases[heading_of(outcome)] = found
            hidden |= {heading_of(outcome)} if rank else set()
    if not any(cases.values()):
        return None
    columns = ["method", "domain", "step", "chrF change", "source", "reference", "before", "after"]
    rows: list[list[Cell]] = [
        [
            x.method,
            x.domain,
            x.step,
            Number(x.change, "+.1f"),
            x.source,
            x.reference,
            x.before,
            x.after,
        ]
        for heading, found in cases.items()
        for x in found
        if heading not in hidden
    ]
    text = "The largest losses and gains in sentence chrF, on each method's best order, or on "
    text += f"the one chosen in a heat map if that is among the {ORDERS_AT_EACH_END} best or worst."
    table, title = Table("sentences", columns, rows, ""), "Sentences that changed most"
    return Section(title, text, table=table, is_table_shown=False, cases=cases, hidden=hidden)


def heading_of(outcome: Outcome) -> str:
    return outcome.method + (f": {outcome.title}" if outcome.traits.is_sequential else "")


def _cases(job: JobScores, outcome: Outcome, chrf: Callable[[str, str], float]) -> list[Case]:
    changes: dict[tuple[str, bool], _Change] = {}  # a sentence's largest loss, and largest gain
    for before, after in _steps(job, outcome):
        texts = (job.resampler.lines(row, "hypotheses") for row in (before, after))
        lines = zip(job.resampler.lines(after, "references"), *texts, strict=True)
        for line, (reference, old, new) in enumerate(lines):
            if old != new and (size := chrf(new, reference) - chrf(old, reference)):
                change = _Change(
                    size * min(len(reference) / FULL_LENGTH, 1), size, line, before, after
                )
                known = changes.get((reference, size > 0), change)
                changes[reference, size > 0] = max(known, change, key=lambda x: abs(x.weighted))
    ranked = sorted(changes.values(), key=lambda each: each.weighted)
    worse, better = [x for x in ranked if x.size < 0], [x for x in ranked[::-1] if x.size > 0]
    return [_case(job, outcome, each) for each in [*worse[:CASES], *better[:CASES]]]


def _steps(job: JobScores, outcome: Outcome) -> Iterator[tuple[Row, Row]]:
    """Pair each domain's rows from the base model on, as long as the later one has learnt it."""
    seed = outcome.rows[0]["seed"]
    for domain in by_domain(outcome.finals):
        rows = [x for x in outcome.rows if x["domain"] == domain and x["seed"] == seed]
        base = [job.base[domain]] if domain in job.base else []
        for before, after in pairwise(base + rows):
            if not outcome.traits.is_sequential or after["stage"] >= (outcome.learns(domain) or 0):
                yield before, after


def _case(job: JobScores, outcome: Outcome, change: _Change) -> Case:
    def line(row: Row, part: str = "hypotheses") -> str:
        return job.resampler.lines(row, part)[change.line]

    before, after = change.before, change.after
    step = f"{_name(outcome, before)} to {_name(outcome, after)}"
    if outcome.traits.is_sequential:
        step += f", which learns {outcome.order[after['stage'] - 1]}"
    same = ("order", "stage", "domain", "seed")
    peers = [
        row
        for row in job.rows
        if row["method"] != outcome.method and all(row[key] == after[key] for key in same)
    ]
    others = {row["method"]: line(row) for row in peers[:MOST_OTHERS]}
    texts = line(after, "sources"), line(after, "references"), line(before), line(after)
    return Case(outcome.method, after["domain"], step, change.size, *texts, others)


def _name(outcome: Outcome, row: Row) -> str:
    if row["datastore"]:
        return f"round {row['stage']}"
    return (
        f"stage {row['stage']}" if outcome.traits.is_sequential and row["stage"] else row["method"]
    )
