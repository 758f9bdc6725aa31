"""A job's plan: every score that it reports, and through those every step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from adaptmt.data.domain import Domain
from adaptmt.data.layout import domain_names
from adaptmt.data.text import Bitext
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.job import (
    BACK_TRANSLATING_METHODS,
    ONE_DOMAIN_METHODS,
    SEQUENTIAL_METHODS,
    Job,
)
from adaptmt.experiments.plans.continual import Curriculum
from adaptmt.experiments.plans.course import Course, Measurement
from adaptmt.experiments.plans.monolingual import Material, copied, find_reverse, iterated
from adaptmt.experiments.plans.orders import Order, orders_of
from adaptmt.experiments.plans.outcomes import Outcome, baseline_of, outcomes_of
from adaptmt.experiments.plans.retrieval import score_of, with_pairs
from adaptmt.experiments.plans.rounds import Rounds
from adaptmt.experiments.plans.syllabus import Opened, Syllabus
from adaptmt.experiments.step import Step, digest, in_order
from adaptmt.experiments.steps.stages import UdaStage
from adaptmt.experiments.steps.teaching import AnyMemory
from adaptmt.experiments.store import Store
from adaptmt.experiments.system import Pretrained, System
from adaptmt.models.source import ModelSource

MAX_COURSES = 20_000


@dataclass(frozen=True)
class Plan:
    job: Job
    courses: list[Course]
    models: list[ModelSource]  # the pretrained ones that it starts from
    domains: list[Domain]  # with `general`

    def as_far_as_known(self, store: Store) -> Plan:
        return replace(self, courses=[each.as_far_as_known(store) for each in self.courses])

    def unfolding(self, store: Store) -> Iterator[Plan]:
        """Ever more of the plan, for a caller that finishes each before it asks for the next."""
        while not (known := self.as_far_as_known(store)).is_decided:
            yield known
        yield known

    @cached_property
    def key(self) -> str:
        """Names all that decides its scores."""
        return digest({course.title: course.identity for course in self.courses})

    @property
    def is_decided(self) -> bool:
        return all(course.kept is not None for course in self.courses)

    @property
    def baseline(self) -> str | None:
        """The method that the others are tested against."""
        return baseline_of(self.job)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return outcomes_of(self.job, self.courses) if self.is_decided else []

    @cached_property
    def steps(self) -> list[Step]:
        goals: list[Step] = []
        for course in self.courses:
            goals += [*course.checks, *(each.score for each in course.measurements)]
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
    rounds: Rounds | None = None  # for a kNN method


def plan_job(job: Job, opened: Opened | None = None) -> Plan:
    """As if every round were worth running."""
    planner, jobs = _Planner(job, {} if opened is None else opened), job.by_method()
    count = len(jobs) * len(planner.orders)
    require(
        count <= MAX_COURSES,
        f"methods, seeds and orders multiply to {count:,}; a job takes {MAX_COURSES:,}.",
    )
    courses = [course for name, each in jobs for course in planner.courses(name, each)]
    models = [planner.forward.found]
    if any(each.method in BACK_TRANSLATING_METHODS for _, each in jobs):
        models.append(planner.backward.found)
    baseline_of(job)  # a wrong one is refused before any work
    return Plan(job, courses, list(dict.fromkeys(models)), planner.syllabus.everything)


class _Planner:
    def __init__(self, job: Job, opened: Opened) -> None:
        self.job = job
        self.syllabus = Syllabus.of(job).reusing(opened)
        self.orders = orders_of(job, self.syllabus.new)
        self.forward = Pretrained.find(job.model, (job.src, job.tgt), *self.syllabus.directions)
        self._scored: list[tuple[str, Domain, Bitext]] = [
            (split, domain, domain.scored(split).head(job.eval.limit))
            for split in job.eval.splits
            for domain in self.syllabus.scored(split)
        ]

    @cached_property
    def backward(self) -> Pretrained:
        directions = [(each.tgt, each.src) for each in self.syllabus.flat(self.syllabus.new)]
        return find_reverse(self.job.reverse_model or self.job.model, directions, "`reverse_model`")

    def courses(self, name: str, job: Job) -> Iterator[Course]:
        for path in self._paths(name, job):
            rounds = path.rounds if path.rounds and path.rounds.checks else None
            stages = path.systems if rounds or job.eval.stages == "all" else [max(path.systems)]
            measurements = [
                _measurement(name, stage, path.systems[stage].turned(domain), split, column, pairs)
                for split, domain, pairs in self._scored
                if (column := self._column(path, domain))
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
                max(path.systems),
                rounds,
            )

    def _column(self, path: _Path, domain: Domain) -> str | None:
        """What a path calls its score on a domain, if it has one."""
        if domain.name in path.learnt_at or path.serves_all:
            return domain.name
        if path.rounds and domain is self.syllabus.general:
            system = path.systems[1]
            if (system.src, system.tgt) == (domain.src, domain.tgt):
                return f"{domain.name}:{path.order[0]}"  # each domain's store has its own
        return None

    def _paths(self, name: str, job: Job) -> Iterator[_Path]:
        syllabus, method, known = self.syllabus, job.method, self.syllabus.known
        seed = job.seed if job.decode.sample else None
        base = System(self.forward, job.src, job.tgt, job.decode, seed)
        curriculum = self._curriculum(name, job, base)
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
            if after := job.knn.after:
                require(len(self.orders) == 1, "knn.after needs a job with one order.")
                trained = job.model_copy(update={"methods": [after]})
                base = self._curriculum(after, trained, base).after(self.orders[0])
            for domain in syllabus.flat(syllabus.new):
                rounds = self._rounds(job, base.turned(domain), Material(domain, job.knn, job.seed))
                systems = dict(enumerate(rounds.systems, 1))
                yield _Path((domain.name,), systems, {domain.name: 1}, False, rounds=rounds)

    def _curriculum(self, name: str, job: Job, base: System) -> Curriculum:
        start, earlier = None, self.syllabus.earlier
        if earlier and job.method in SEQUENTIAL_METHODS:
            start = earlier.start(name, job)
        return Curriculum(name, job, base, self.syllabus, start)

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

    def _rounds(self, job: Job, base: System, material: Material) -> Rounds:
        if isinstance(job.knn.tau, dict):
            domain_names(job.data, job.knn.tau, job.src)  # or a misspelt one would go unnoticed
        label = f"{material.domain.name} {job.method}"
        if job.method in BACK_TRANSLATING_METHODS:
            count = job.knn.rounds if job.method == "iter-knn" else 1
            return iterated(base, self.backward, material, count)
        if job.method == "parallel-knn":
            return Rounds(
                [with_pairs(base, material.pairs, material.dev, material.weighing, label)]
            )
        encoder = self._uda_adapters(job, base) if job.method == "uda-knn" else base.weights
        return Rounds([copied(base, encoder, material, label)])

    def _uda_adapters(self, job: Job, base: System) -> UdaStage:
        general, uda = self.syllabus.general, job.uda
        if general is None:
            raise AdaptmtError("uda-knn trains on general pairs: set `general` to their folder.")
        return UdaStage(
            parent=base.weights,
            src=base.src,
            tgt=base.tgt,
            pairs=general.turned(base.src, base.tgt).train,
            train=replace(job.train, steps=uda.steps, learning_rate=uda.learning_rate, dropout=0.0),
            seed=0,  # so that all partitions share it
            encoder_adapter_size=uda.size,
            label=f"uda-knn adapters {base.src}-{base.tgt}",
        )

    def _at(self, stage: int, names: Iterable[str]) -> dict[str, int]:
        return {each.name: stage for each in self.syllabus.flat(names)}


def _measurement(
    method: str, stage: int, system: System, split: str, column: str, pairs: Bitext
) -> Measurement:
    label = f"{column} {split}, {method} stage {stage}"
    return Measurement(stage, column, split, score_of(system, pairs, label, faithful=True))
