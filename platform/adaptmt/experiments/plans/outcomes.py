"""What each method ends with, and which significance tests that calls for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from adaptmt.errors import require
from adaptmt.evaluation.scores import tokenizer_for
from adaptmt.experiments.job import ORDERED_METHODS, Job
from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.plans.orders import Order
from adaptmt.experiments.steps.translation import Comparison, Score


@dataclass
class Outcome:
    """The kept stage of a course, or of all the courses of a method with a system a domain."""

    method: str
    seed: int
    order: Order  # empty for `base`, and with a system a domain
    split: str
    courses: list[Course]
    # Against the baseline, by domain. None stands for all of `domains` together.
    comparisons: dict[str | None, Comparison] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scores: dict[str, Score] = {
            each.domain: each.score
            for course in self.courses
            for each in course.measurements
            if each.split == self.split and each.stage == course.kept
        }
        learnt = {domain for course in self.courses for domain in course.learnt_at}
        self.domains = [domain for domain in self.scores if domain in learnt]

    def counterpart(self, candidates: Sequence[Outcome]) -> Outcome | None:
        """Among another method's outcomes: the same order, the same domains, or no order."""
        alike = [each for each in candidates if (each.seed, each.split) == (self.seed, self.split)]
        rules: list[Callable[[Outcome], bool]] = [
            lambda each: each.order == self.order,
            lambda each: each.domains == self.domains,
            lambda each: not each.order,
        ]
        for rule in rules:
            if len(found := list(filter(rule, alike))) == 1:
                return found[0]
        return None

    def compare_with(self, baseline: Outcome) -> None:
        groups: dict[str | None, list[str]] = {domain: [domain] for domain in self.scores}
        languages = {self.scores[domain].translation.system.tgt for domain in self.domains}
        if len(set(map(tokenizer_for, languages))) == 1:
            groups[None] = self.domains
        for key, domains in groups.items():
            if set(domains) <= set(baseline.scores):
                ours, theirs = (tuple(map(x.scores.__getitem__, domains)) for x in (self, baseline))
                label = f"{self.method} against {baseline.method}"
                self.comparisons[key] = Comparison(ours, theirs, label=label)


def baseline_of(job: Job) -> str | None:
    names = [*job.methods, *job.variants]
    if job.eval.baseline is None:
        return next((name for name in ("finetune", "base") if name in names), None)
    require(
        job.eval.baseline in names,
        f"eval.baseline is {job.eval.baseline}, but the job runs only {', '.join(names)}.",
    )
    return job.eval.baseline


def outcomes_of(job: Job, courses: Sequence[Course]) -> list[Outcome]:
    groups = defaultdict(list)
    for course in courses:
        ordered = course.job.method in ORDERED_METHODS
        groups[course.method, course.job.seed, course.order if ordered else ()].append(course)
    outcomes = [
        Outcome(*key, split, group) for key, group in groups.items() for split in job.eval.splits
    ]
    name = baseline_of(job)
    baselines = [each for each in outcomes if each.method == name]
    for outcome in outcomes:
        if outcome.method != name and (baseline := outcome.counterpart(baselines)):
            outcome.compare_with(baseline)
    return outcomes
