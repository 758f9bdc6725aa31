"""A job's plan: every score that it reports, and through those every step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

from adaptmt.data.domain import Domain
from adaptmt.data.glossary_file import read_glossary
from adaptmt.data.text import Bitext
from adaptmt.errors import AdaptmtError, require
from adaptmt.methods.method import Method, Schedule
from adaptmt.methods.shared.domains import JobDomains
from adaptmt.methods.shared.footprint import Footprint
from adaptmt.methods.shared.scoring import Score
from adaptmt.methods.shared.system import Pretrained, System
from adaptmt.methods.shared.train_defaults import TrainDefaults
from adaptmt.methods.shared.training import SequentialMethod
from adaptmt.models.source import ModelSource
from adaptmt.runs.continuing import EarlierJob
from adaptmt.runs.domains import domains_of
from adaptmt.runs.job import Job
from adaptmt.runs.manifest import Manifest
from adaptmt.runs.orders import orders_of, place_in
from adaptmt.runs.run import Measurement, Run
from adaptmt.storage.location import Location
from adaptmt.training.example_files import ExampleFile
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step, digest, in_order

MAX_RUNS = 20_000

Directions = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Plan:
    job: Job
    runs: list[Run]
    models: Mapping[str, Pretrained]  # those that it starts from, by the job's key
    domains: JobDomains
    footprint: Footprint

    def as_far_as_known(self, store: ArtifactStore) -> Plan:
        return replace(self, runs=[each.as_far_as_known(store) for each in self.runs])

    @cached_property
    def key(self) -> str:
        """The hash of all that decides its results."""
        return digest([{run.title: run.identity for run in self.runs}, self.job.baseline])

    @property
    def is_decided(self) -> bool:
        return all(run.kept is not None for run in self.runs)

    @cached_property
    def steps(self) -> list[Step]:
        return in_order(step for run in self.runs for step in run.steps)


@dataclass
class Inputs:
    """Data and models, which are read once however many plans use them."""

    revisions: Mapping[str, str]  # that the output has recorded for hub models
    free_memory: int | None = None  # of a worker, as the output has recorded it
    awaits_memory: bool = False  # whether a plan has had to guess that
    _footprints: dict[object, Footprint] = field(default_factory=dict)
    _domains: dict[Domain, Domain] = field(default_factory=dict)
    _glossaries: dict[object, Bitext] = field(default_factory=dict)
    _models: dict[object, Pretrained] = field(default_factory=dict)

    @classmethod
    def for_output(cls, output: Location) -> Inputs:
        manifest = Manifest.open(output)
        return cls(manifest.revisions, manifest.free_memory)

    def train_defaults(self, model: Pretrained, src: str, tgt: str) -> TrainDefaults:
        def free_memory() -> int | None:
            self.awaits_memory = self.free_memory is None
            return self.free_memory

        if (key := (model.name, src, tgt)) not in self._footprints:
            self._footprints[key] = Footprint(model.found, src, tgt)
        return TrainDefaults(self._footprints[key], free_memory)

    def model(self, name: str, directions: Directions, prompt: str | None) -> Pretrained:
        if (key := (name, prompt, *directions)) not in self._models:
            found = ModelSource.find(name, self.revisions, prompt)
            self._models[key] = Pretrained.of(found, directions)
        return self._models[key]

    def reverse_model(
        self, name: str, directions: Directions, prompt: str | None, option: str
    ) -> Pretrained:
        try:
            return self.model(name, [(tgt, src) for src, tgt in directions], prompt)
        except AdaptmtError as error:
            raise AdaptmtError(f"back-translation needs a {option}, and {error}") from None

    def glossary(self, job: Job) -> Bitext | None:
        if job.glossary and (key := (job.glossary, job.src, job.tgt)) not in self._glossaries:
            self._glossaries[key] = read_glossary(*key)
        return self._glossaries.get((job.glossary, job.src, job.tgt))

    def reused(self, domains: JobDomains) -> JobDomains:
        reuse, general = self._domains.setdefault, domains.general
        by_name = {name: [reuse(x, x) for x in each] for name, each in domains.by_name.items()}
        return replace(domains, by_name=by_name, general=general and reuse(general, general))


def plan_job(job: Job, inputs: Inputs | None = None) -> Plan:
    """Plan a job as if every round were worth running."""
    planner, jobs = _Planner(job, inputs or Inputs.for_output(job.output)), job.by_method()
    count = len(jobs) * len(planner.orders)
    require(
        count <= MAX_RUNS,
        f"methods, seeds and orders multiply to {count:,}; a job takes {MAX_RUNS:,}.",
    )
    require(
        job.eval.baseline in (None, *job.titles),
        f"eval.baseline is {job.eval.baseline}, but the job runs only {', '.join(job.titles)}.",
    )
    runs = [run for title, each in jobs for run in planner.runs(title, each)]
    return Plan(job, runs, planner.models, planner.domains, planner.defaults.footprint)


class _Planner:
    def __init__(self, job: Job, inputs: Inputs) -> None:
        self._job, self._inputs = job, inputs
        self._earlier = EarlierJob(job, job.continues) if job.continues else None
        self.domains = domains = inputs.reused(domains_of(job, self._earlier))
        self.orders = orders_of(job, domains.new)
        directions = [(job.src, job.tgt), *domains.directions]
        self.models = {"model": inputs.model(job.model, directions, job.prompt)}
        self.defaults = inputs.train_defaults(self.models["model"], job.src, job.tgt)
        self._scored = [
            (split, domain, domain.scored(split).head(job.eval.limit))
            for split in job.eval.splits
            for domain in domains.scored(split)
        ]

    def runs(self, title: str, job: Job) -> Iterator[Run]:
        for schedule in self._method(job.method, title, job).schedules(self.orders):
            directions, last = self.domains.by_name, max(schedule.systems)
            named = (name for name in schedule.order if name in directions)
            stages = schedule.systems if schedule.rounds or job.eval.stages == "all" else [last]
            yield Run(
                **vars(schedule),
                method=title,
                job=job,
                languages={name: [f"{x.src}>{x.tgt}" for x in directions[name]] for name in named},
                measurements=list(self._measurements(title, job, schedule, list(stages))),
                kept=last,
            )

    def _method(self, kind: type[Method], title: str, job: Job) -> Method:
        seed, inherited = job.seed if job.decode.sample else None, dict[str, ExampleFile]()
        start = base = System(self.models["model"], job.src, job.tgt, job.decode, seed)
        if kind.is_sequential and self._earlier:
            model, inherited = self._earlier.start(title, kind.name, job.seed)
            earlier = self._inputs.model(model, self.domains.directions, job.prompt)
            start = replace(base, weights=earlier)
        elif kind.retrieves and (first := job.trained_first):
            require(len(self.orders) == 1, "knn.after needs a job with one order.")
            trained = self._method(first, first.name, job)
            start = cast(SequentialMethod, trained).after(self.orders[0])
        shared = self.domains, start, base, self._reverse, self.defaults
        return kind(title, job, *shared, bool(self._earlier), inherited)

    def _reverse(self) -> Pretrained:
        directions = [(each.src, each.tgt) for each in self.domains.flat(self.domains.new)]
        name = self._job.reverse_model or self._job.model
        prompt = self._job.prompt if name == self._job.model else None
        found = self._inputs.reverse_model(name, directions, prompt, "`reverse_model`")
        return self.models.setdefault("reverse_model", found)

    def _measurements(
        self, title: str, job: Job, schedule: Schedule, stages: list[int]
    ) -> Iterator[Measurement]:
        order, first = schedule.order, min(schedule.systems)
        for split, domain, pairs in self._scored:
            column, is_general = domain.name, domain is self.domains.general
            place = None if is_general else place_in(order, column) if order else 0
            if place is None and not schedule.serves_all:
                system = schedule.systems[first]
                fits = (system.src, system.tgt) == (domain.src, domain.tgt)
                if not (is_general and job.method.retrieves and fits):
                    continue
                column = f"{column}:{order[0]}"  # each domain's datastore has its own score
            learnt_at = None if place is None else max(place, first)
            glossary = (
                self._inputs.glossary(job)
                if (domain.src, domain.tgt) == (job.src, job.tgt)
                else None
            )
            for stage in stages:
                label = f"{column} {split}, {title} stage {stage}"
                system = schedule.systems[stage].turned(domain)
                score = Score.of(system, pairs, label, glossary, job.eval.metrics)
                yield Measurement(stage, column, split, score, is_general, learnt_at)
