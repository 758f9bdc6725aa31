"""A job's plan: every score that it reports, and through those every step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from adaptmt.corpus.domain import Domain, find_domains
from adaptmt.errors import AdaptmtError
from adaptmt.experiments.job import BACK_TRANSLATING_METHODS, CONTINUAL_METHODS, Job
from adaptmt.experiments.plans import retrieval
from adaptmt.experiments.plans.continual import Curriculum, Order, orders_of
from adaptmt.experiments.step import Step, in_order
from adaptmt.experiments.steps.translation import Score, Translation
from adaptmt.experiments.system import Pretrained, System
from adaptmt.models.source import ModelSource


@dataclass(frozen=True)
class Measurement:
    """One row of the results, before it is known."""

    stage: int
    domain: str
    split: str
    score: Score


@dataclass(frozen=True)
class Course:
    """One method on one order. For a kNN method the order is one domain, and stages are rounds."""

    method: str
    order: Order
    systems: dict[int, System]  # by stage
    measurements: list[Measurement]

    @property
    def title(self) -> str:
        return f"{self.method} {' > '.join(self.order)}".strip()


@dataclass(frozen=True)
class Plan:
    courses: list[Course]
    models: list[ModelSource]  # the pretrained ones that it starts from

    @property
    def steps(self) -> list[Step]:
        return in_order(each.score for course in self.courses for each in course.measurements)


def plan_job(job: Job) -> Plan:
    domains = find_domains(job.data, job.domains, job.src, job.tgt)
    forward = backward = Pretrained.find(job.model, job.src, job.tgt)
    if set(job.methods) & set(BACK_TRANSLATING_METHODS):
        try:
            backward = Pretrained.find(job.reverse_model or job.model, job.tgt, job.src)
        except AdaptmtError as error:
            raise AdaptmtError(f"back-translation needs a `reverse_model`, and {error}") from None
    base = System(forward, job.src, job.tgt, job.decode, job.seed if job.decode.sample else None)
    reverse = replace(base, weights=backward, src=job.tgt, tgt=job.src)
    courses = [
        Course(method, order, systems, list(_measurements(job, method, systems, scored)))
        for method in job.methods
        for order, systems, scored in _systems(job, method, base, reverse, domains)
    ]
    return Plan(courses, list(dict.fromkeys([forward.found, backward.found])))


def _systems(
    job: Job, method: str, base: System, reverse: System, domains: dict[str, Domain]
) -> Iterator[tuple[Order, dict[int, System], Sequence[Domain]]]:
    """For each course of a method: its order, its systems by stage, and the domains to score."""
    everything = list(domains.values())
    if method == "base":
        yield (), {0: base}, everything
    elif method in CONTINUAL_METHODS:
        curriculum = Curriculum(job, base, domains)
        for order in orders_of(job, list(domains)):
            stages = range(1, len(order) + 1)
            yield order, {n: curriculum.after(method, order[:n]) for n in stages}, everything
    elif method in BACK_TRANSLATING_METHODS:
        rounds = job.knn.rounds if method == "iter-knn" else 1
        for name, domain in domains.items():
            systems = retrieval.iterated(base, reverse, domain, job.knn.fit, rounds, job.seed)
            yield (name,), dict(enumerate(systems, 1)), [domain]
    else:
        for name, domain in domains.items():
            _, half = retrieval.halves(domain, job.seed)
            label = f"{name} parallel half"
            store = retrieval.parallel_store(base, half, domain.dev, job.knn.fit, label)
            yield (name,), {1: replace(base, datastore=store)}, [domain]


def _measurements(
    job: Job, method: str, systems: dict[int, System], domains: Sequence[Domain]
) -> Iterator[Measurement]:
    for domain in domains:
        for split in job.eval.splits:
            pairs, name = getattr(domain, split).head(job.eval.limit), domain.folder.name
            for stage, system in systems.items():
                label = f"{name} {split}, {method} stage {stage}"
                translation = Translation(system, pairs.sources, label=label)
                score = Score(translation, pairs.targets, label=label)
                yield Measurement(stage, name, split, score)
