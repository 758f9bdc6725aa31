"""A job's plan: every score that it reports, and through those every step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from adaptmt.corpus.domain import Domain
from adaptmt.corpus.text import Bitext
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.job import (
    BACK_TRANSLATING_METHODS,
    ONE_DOMAIN_METHODS,
    SEQUENTIAL_METHODS,
    Job,
)
from adaptmt.experiments.plans import retrieval
from adaptmt.experiments.plans.continual import Curriculum
from adaptmt.experiments.plans.course import Course, Measurement
from adaptmt.experiments.plans.earlier import Earlier
from adaptmt.experiments.plans.orders import Order, orders_of
from adaptmt.experiments.plans.outcomes import Outcome, baseline_of, outcomes_of
from adaptmt.experiments.plans.syllabus import Syllabus
from adaptmt.experiments.step import Step, in_order
from adaptmt.experiments.steps.teaching import AnyMemory
from adaptmt.experiments.steps.translation import Score, Translation
from adaptmt.experiments.system import Pretrained, System
from adaptmt.models.source import ModelSource

MAX_COURSES = 20_000


@dataclass(frozen=True)
class Plan:
    courses: list[Course]
    outcomes: list[Outcome]
    baseline: str | None  # the method that the others are tested against
    models: list[ModelSource]  # the pretrained ones that it starts from

    @cached_property
    def steps(self) -> list[Step]:
        goals: list[Step] = []
        for course in self.courses:
            goals += [each.score for each in course.measurements]
            # The last domain's too, so that its files can go once the job has finished.
            goals += [each for stage in course.memories.values() for each in stage.values()]
        goals += [each for outcome in self.outcomes for each in outcome.comparisons.values()]
        return in_order(goals)


@dataclass(frozen=True)
class _Path:
    """A course before its scores are laid out."""

    order: Order
    systems: dict[int, System]
    learnt_at: dict[str, int]
    serves_all: bool = True  # or only the domain that it was made for
    memories: dict[int, dict[str, AnyMemory]] = field(default_factory=dict)


def plan_job(job: Job) -> Plan:
    planner, jobs = _Planner(job), job.by_method()
    count = len(jobs) * len(planner.orders)
    require(
        count <= MAX_COURSES,
        f"methods, seeds and orders multiply to {count:,}; a job takes {MAX_COURSES:,}.",
    )
    courses = [course for name, each in jobs for course in planner.courses(name, each)]
    models = [planner.forward.found]
    if any(each.method in BACK_TRANSLATING_METHODS for _, each in jobs):
        models.append(planner.backward.found)
    return Plan(courses, outcomes_of(job, courses), baseline_of(job), list(dict.fromkeys(models)))


class _Planner:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.earlier = Earlier(job, job.continues) if job.continues else None
        self.syllabus = Syllabus.of(job, self.earlier)
        self.orders = orders_of(job, self.syllabus.new)
        self.forward = Pretrained.find(job.model, (job.src, job.tgt), *self.syllabus.directions)
        self._scored: list[tuple[str, Domain, Bitext]] = [
            (split, domain, getattr(domain, split).head(job.eval.limit))
            for split in job.eval.splits
            for domain in self.syllabus.scored(split)
        ]

    @cached_property
    def backward(self) -> Pretrained:
        directions = [(each.tgt, each.src) for each in self.syllabus.flat(self.syllabus.new)]
        try:
            return Pretrained.find(self.job.reverse_model or self.job.model, *directions)
        except AdaptmtError as error:
            raise AdaptmtError(f"back-translation needs a `reverse_model`, and {error}") from None

    def courses(self, name: str, job: Job) -> Iterator[Course]:
        for path in self._paths(name, job):
            stages = path.systems if job.eval.stages == "all" else [max(path.systems)]
            measurements = [
                _measurement(name, stage, path.systems[stage], split, domain, pairs)
                for split, domain, pairs in self._scored
                if domain.name in path.learnt_at or path.serves_all
                for stage in stages
            ]
            languages = {
                each: [f"{x.src}>{x.tgt}" for x in self.syllabus.domains[each]]
                for each in path.order
                if each in self.syllabus.domains
            }
            yield Course(
                name,
                job,
                path.order,
                languages,
                path.systems,
                measurements,
                path.learnt_at,
                path.memories,
            )

    def _paths(self, name: str, job: Job) -> Iterator[_Path]:
        syllabus, method, known = self.syllabus, job.method, self.syllabus.known
        seed = job.seed if job.decode.sample else None
        base = System(self.forward, job.src, job.tgt, job.decode, seed)
        start = None
        if self.earlier and method in SEQUENTIAL_METHODS:
            start = self.earlier.start(name, job)
        curriculum = Curriculum(name, job, base, syllabus, start)
        if method == "base":
            yield _Path((), {0: base}, self._at(0, syllabus.domains))
        elif method in SEQUENTIAL_METHODS:
            yield from (self._sequence(curriculum, order) for order in self.orders)
        elif method == "joint":
            sets: dict[frozenset[str], Order] = {}
            for order in self.orders:
                sets.setdefault(frozenset(order), order)
            for order in sets.values():
                whole = (*known, *order)
                systems = {len(whole): curriculum.joint(order)}
                yield _Path(whole, systems, self._at(len(whole), whole))
        elif method in ONE_DOMAIN_METHODS:
            for each in syllabus.new:
                systems = {1: curriculum.alone(each)}
                yield _Path((each,), systems, self._at(1, [each]), serves_all=False)
        else:
            for domain in syllabus.flat(syllabus.new):
                systems = dict(enumerate(self._rounds(job, base.turned(domain), domain), 1))
                yield _Path((domain.name,), systems, {domain.name: 1}, serves_all=False)

    def _sequence(self, curriculum: Curriculum, order: Order) -> _Path:
        """Stages count on from the known domains, whose model is scored as the first of them."""
        known = self.syllabus.known
        prefixes = {len(known) + n: order[:n] for n in range(not known, len(order) + 1)}
        learnt_at = self._at(len(known), known)
        for stage, name in enumerate(order, len(known) + 1):
            learnt_at |= self._at(stage, [name])
        systems = {stage: curriculum.after(each) for stage, each in prefixes.items()}
        memories = {
            stage: {name: x for group in curriculum.memories(prefix) for name, x in group.items()}
            for stage, prefix in prefixes.items()
            if curriculum.job.method == "scd-plus"
        }
        return _Path((*known, *order), systems, learnt_at, memories=memories)

    def _rounds(self, job: Job, base: System, domain: Domain) -> list[System]:
        if job.method in BACK_TRANSLATING_METHODS:
            reverse = replace(base, weights=self.backward, src=base.tgt, tgt=base.src)
            rounds = job.knn.rounds if job.method == "iter-knn" else 1
            return retrieval.iterated(base, reverse, domain, job.knn.fit, rounds, job.seed)
        _, half = retrieval.halves(domain, job.seed)
        label = f"{domain.name} parallel half"
        store = retrieval.parallel_store(base, half, domain.dev, job.knn.fit, label)
        return [replace(base, datastore=store)]

    def _at(self, stage: int, names: Iterable[str]) -> dict[str, int]:
        return {each.name: stage for each in self.syllabus.flat(names)}


def _measurement(
    method: str, stage: int, system: System, split: str, domain: Domain, pairs: Bitext
) -> Measurement:
    label = f"{domain.name} {split}, {method} stage {stage}"
    translation = Translation(system.turned(domain), pairs.sources, label=label)
    return Measurement(stage, domain.name, split, Score(translation, pairs.targets, label=label))
