"""What a job and a space make together: the job at each point, and how the search will go."""

import logging
import random
from collections.abc import Sequence
from functools import cached_property
from itertools import filterfalse, pairwise
from pathlib import Path
from statistics import fmean

from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.footprint import Footprint
from adaptmt.experiments.job import MONOLINGUAL_METHODS, Job
from adaptmt.experiments.job_file import Entries, Entry, job_from, only_method, overridden, plain
from adaptmt.experiments.plans.course import Course, Measurement
from adaptmt.experiments.plans.job import Plan, plan_job
from adaptmt.experiments.plans.syllabus import Opened, Syllabus
from adaptmt.experiments.step import digest
from adaptmt.experiments.store import Store
from adaptmt.experiments.submitted import lasting
from adaptmt.retrieval.gate_fitting import GateSettings
from adaptmt.sweeps.rungs import own_stages
from adaptmt.sweeps.space import Point
from adaptmt.sweeps.space_file import MAX_TRIALS, load_space, set_to
from adaptmt.sweeps.trials import Record

RETRIEVAL_KEYS = ("knn.lambda", "knn.k", "knn.tau")
ON_DEV = ["eval.splits=[dev]", "eval.stages=last"]
PLACES = ("output", "resources", "data", "general", "continues", "model", "reverse_model")
SAMPLED_TRIALS = 8

log = logging.getLogger(__name__)


class Design:
    """Refuses a bad space before any work."""

    def __init__(self, job_file: Path, space_file: Path, overrides: Sequence[str] = ()) -> None:
        self.job_file, self.name = job_file, space_file.stem
        self._entries, self.space, self.settings = load_space(job_file, space_file, overrides)
        self.job = lasting(job_from(self._entries, job_file))
        self.opened: Opened = {}
        self._choose_method()
        first = self.space.corners[0]
        each_value = [first | {x.name: place} for x in self.space.axes for place in x.places]
        jobs = [job_from(self.entries(point), job_file) for point in each_value]
        self._entries = overridden(self._entries, self._safeguards(jobs))

        screens = self.settings.screen and all(map(_is_screenable, jobs))
        self.screened, self.searched = self.space.split(RETRIEVAL_KEYS if screens else ())
        self.corner_plans = list(map(self.plan, self.space.corners))
        for name in self.settings.domains or ():
            scored = {
                x.domain for plan in self.corner_plans for c in plan.courses for x in c.measurements
            }
            require(
                any(_is_of(each, name) for each in scored),
                f"sweep.domains names {name!r}, but the job scores {', '.join(sorted(scored))}.",
            )
        require(
            self.search != "grid" or self.searched.size <= MAX_TRIALS,
            f"{space_file}: the grid has {self.searched.size:,} trials, and a sweep takes "
            f"{MAX_TRIALS:,}. Set sweep.search to random or optuna.",
        )
        self.screened_grid = self.screened.grid() if self.screened.axes else []

    @property
    def search(self) -> str:
        if not self.searched.axes:
            return "grid"
        return self.settings.search or ("random" if self.searched.has_ranges else "grid")

    @property
    def trial_count(self) -> int:
        """At most, and without those that confirm the screening."""
        if self.search == "grid":
            return self.searched.size
        return self.settings.trials

    def points(self) -> list[Point]:
        """Of a search that needs no scores to choose them."""
        if self.search == "random":
            return self.searched.sample(self.trial_count, self.job.seed)
        return self.searched.grid()

    def method(self, point: Point) -> str:
        return str(self.space.settings(point).get("methods", self._method))

    def entries(self, point: Point) -> Entries:
        """The job at a point. An axis that the point lacks takes its first value."""
        point = self.space.corners[0] | point
        places = {key: axis.place for axis in self.space.axes for key in axis.keys}
        method = Entry(self.method(point), places.get("methods", str(self.job_file)))
        entries = only_method(self._entries, method)
        for axis in self.space.axes:
            if axis.keys != ("methods",):
                entries = set_to(entries, axis, axis.at(point[axis.name]))
        return entries

    def trial_job(self, point: Point) -> Job:
        """It scores dev alone, so its plan holds no test set."""
        return lasting(job_from(overridden(self.entries(point), ON_DEV), self.job_file))

    def plan(self, point: Point) -> Plan:
        return plan_job(self.trial_job(point), self.opened)

    def training(self, point: Point) -> list[Course]:
        """The courses that train a point's models, without retrieval."""
        job = self.trial_job(point)
        if _retrieves(job) and job.knn.after:
            job = job.model_copy(update={"methods": [job.knn.after]})
        return plan_job(job, self.opened).courses

    @cached_property
    def shared_stages(self) -> set[str]:
        first, last = (
            {stage.name for course in courses for stage in own_stages(course, ()).values()}
            for courses in self._corner_training
        )
        return first & last

    @cached_property
    def rungs(self) -> int:
        """Zero, unless trials train, and have seen the same domains at each rung."""
        first, last = ([each.order for each in courses] for courses in self._corner_training)
        trains = any(own_stages(each, self.shared_stages) for each in self._corner_training[0])
        is_comparable = first == last and not {"methods", "orders"} & set(self.space.keys)
        return self.settings.rungs if trains and is_comparable else 0

    def judged(self, course: Course) -> list[Measurement]:
        """The scores that make the objective."""
        kept = [each for each in course.measurements if each.stage == course.kept]
        if names := self.settings.domains:
            return [each for each in kept if any(_is_of(each.domain, name) for name in names)]
        return [each for each in kept if each.domain in course.learnt_at]

    def bytes_needed(self, store: Store) -> int:
        """If no trial is stopped. Those beyond a sample add as much as its later half did."""
        count = min(self.trial_count, SAMPLED_TRIALS)
        points = self.points() if self.search == "grid" else self.searched.sample(count, 0)
        footprint, sizes, totals = Footprint(self.corner_plans[0]), dict[str, int](), []
        for point in random.Random(0).sample(points, min(count, len(points))):
            to_do = filterfalse(store.is_done, self.plan(point).steps)
            sizes |= {step.name: footprint.of(step) for step in to_do}
            totals.append(sum(sizes.values()))
        growth = [after - before for before, after in pairwise(totals)][len(totals) // 2 - 1 :]
        return round(totals[-1] + fmean(growth or [0]) * (self.trial_count - len(totals)))

    def new_record(self) -> Record:
        axes = [(axis.keys, repr(axis.values)) for axis in self.space.axes]
        # The corners name the data and the models. A fixed key may matter only between them.
        fixed = {k: plain(x.value) for k, x in self._entries.items() if not k.startswith(PLACES)}
        key = digest([repr(self.settings), fixed, axes, *map(_identity, self.corner_plans)])
        seeds, screened = self.job.seeds or [self.job.seed], len(self.screened_grid)
        return Record(self.name, key, self.space.keys, self.settings.metric, seeds, screened)

    @cached_property
    def _corner_training(self) -> list[list[Course]]:
        return list(map(self.training, self.space.corners))

    def _choose_method(self) -> None:
        """The job's last method that the space changes. Those before it are for comparison."""
        names = [*self.job.methods, *self.job.variants]
        for name in reversed(names):
            self._method = name
            first, last = (_identity(self.plan(each)) for each in self.space.corners)
            if first != last:
                return
        raise AdaptmtError(
            f"{', '.join(self.space.keys)} would make no difference to {' or '.join(names)} in "
            f"{self.job_file}. Check its `methods`, and that it has enough `domains`."
        )

    def _safeguards(self, jobs: Sequence[Job]) -> list[str]:
        """Overrides that the job leaves to the sweep."""
        found = []
        if "eval.halve_dev" not in self._entries and any(map(_learns_from_dev, jobs)):
            found.append("eval.halve_dev=true")
        # Otherwise each setting would back-translate for itself, and have its own datastores.
        iterates = any(job.method == "iter-knn" and job.knn.in_rounds is None for job in jobs)
        if iterates and set(RETRIEVAL_KEYS) & set(self.space.keys):
            found.append(f"knn.in_rounds={'gate' if _is_gated(self.job) else 'fitted'}")
        syllabus = Syllabus.of(self.job)
        untested = [x for x in syllabus.flat(syllabus.new) if not x.has_references("test")]
        if untested and "test" in self.job.eval.splits:
            log.warning("%s has no test pairs, so the winner gets only dev.", untested[0].location)
            found.append("eval.splits=[dev]")
        return found


def _identity(plan: Plan) -> list[object]:
    return [course.identity for course in plan.courses]


def _is_of(column: str, domain: str) -> bool:
    return column == domain or column.startswith(f"{domain}:")


def _retrieves(job: Job) -> bool:
    return job.method in (*MONOLINGUAL_METHODS, "parallel-knn")


def _is_gated(job: Job) -> bool:
    return isinstance(job.knn.weighing(""), GateSettings)


def _is_screenable(job: Job) -> bool:
    has_own_stores = job.method == "iter-knn" and job.knn.in_rounds == "same"
    return _retrieves(job) and job.knn.lambda_ is not None and not has_own_stores


def _learns_from_dev(job: Job) -> bool:
    trained = job.knn.after if _retrieves(job) else job.method
    distils = trained == "scd" and job.scd.text == "dev"
    return distils or trained in ("ewc", "lfr") or (_retrieves(job) and _is_gated(job))
