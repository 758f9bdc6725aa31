"""What a job and a space make together: the job at each point, and how the search will go."""

import logging
import random
from collections.abc import Sequence
from functools import cached_property
from itertools import filterfalse, pairwise
from pathlib import Path
from statistics import fmean

from adaptmt.errors import AdaptmtError, require
from adaptmt.evaluation.scores import USUAL
from adaptmt.runs.domains import domains_of
from adaptmt.runs.job import Job
from adaptmt.runs.job_file import JobFile, Setting, job_from, only_method, overridden, plain
from adaptmt.runs.plan import Inputs, Plan, plan_job
from adaptmt.runs.run import Measurement, Run
from adaptmt.runs.submitted import lasting
from adaptmt.sweeps.rungs import own_stages
from adaptmt.sweeps.space import Point
from adaptmt.sweeps.space_file import MAX_TRIALS, load_space, set_to
from adaptmt.sweeps.trials import Record
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import digest

RETRIEVAL_KEYS = ("knn.lambda", "knn.k", "knn.tau")
ON_DEV = ["eval.splits=[dev]", "eval.stages=last"]
PLACES = (
    "output",
    "resources",
    "data",
    "general",
    "glossary",
    "continues",
    "model",
    "reverse_model",
)
SAMPLED_TRIALS = 8

log = logging.getLogger(__name__)


class Design:
    """Refuses a bad space before any work."""

    def __init__(self, job_file: Path, space_file: Path, overrides: Sequence[str] = ()) -> None:
        self.job_file, self.name = job_file, space_file.stem
        self._entries, self.space, self.settings = load_space(job_file, space_file, overrides)
        self.job = lasting(job_from(self._entries, job_file))
        self.inputs = Inputs.for_output(self.job.output)
        if (metric := self.settings.metric) not in (*USUAL, *self.job.eval.metrics):
            listed = ",".join((*self.job.eval.metrics, metric))
            self._entries = overridden(self._entries, [f"eval.metrics=[{listed}]"])
        self._halves_dev_itself = "eval.halve_dev" in self._entries
        self._choose_method()
        first = self.space.corners[0]
        each_value = [first | {x.name: place} for x in self.space.axes for place in x.places]
        jobs = [job_from(self.entries(point), job_file) for point in each_value]
        self._entries = overridden(self._entries, self._safeguards(jobs))

        ranks = self.settings.screen and all(map(_suits_likelihood, jobs))
        self.by_likelihood, self.searched = self.space.split(RETRIEVAL_KEYS if ranks else ())
        self.corner_plans = list(map(self.plan, self.space.corners))
        for name in self.settings.domains or ():
            scored = {
                x.domain for plan in self.corner_plans for c in plan.runs for x in c.measurements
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
        self.retrieval_grid = self.by_likelihood.grid() if self.by_likelihood.axes else []

    @property
    def search(self) -> str:
        if not self.searched.axes:
            return "grid"
        return self.settings.search or ("random" if self.searched.has_ranges else "grid")

    @property
    def trial_count(self) -> int:
        """The most trials that it runs, without those that confirm the likelihood search."""
        if self.search == "grid":
            return self.searched.size
        return self.settings.trials

    def points(self) -> list[Point]:
        """Return the points of a search that needs no scores to choose them."""
        if self.search == "random":
            return self.searched.sample(self.trial_count, self.job.seed)
        return self.searched.grid()

    def method(self, point: Point) -> str:
        return str(self.space.settings(point).get("methods", self._method))

    def entries(self, point: Point) -> JobFile:
        """Return the job at a point. An axis that the point lacks takes its first value."""
        point = self.space.corners[0] | point
        places = {key: axis.place for axis in self.space.axes for key in axis.keys}
        method = Setting(self.method(point), places.get("methods", str(self.job_file)))
        entries = only_method(self._entries, method)
        for axis in self.space.axes:
            if axis.keys != ("methods",):
                entries = set_to(entries, axis, axis.at(point[axis.name]))
        return entries

    def final_entries(self, point: Point) -> JobFile:
        """Return the job that scores a winner on test: with all of dev, and with its baselines."""
        entries = dict(self.entries(point))
        if (
            not self._halves_dev_itself
            and "dev" not in job_from(entries, self.job_file).eval.splits
        ):
            entries.pop("eval.halve_dev", None)
        (winner,), place = entries["methods"].value, entries["methods"].place
        is_variant = self.method(point) in self.job.variants  # whose keys a baseline must not get
        others = [x for x in self.job.methods if x != winner and (x == "base" or not is_variant)]
        entries["methods"] = Setting([*others, winner], place)
        if self.job.eval.baseline in others:
            entries["eval.baseline"] = Setting(self.job.eval.baseline, place)
        return entries

    def trial_job(self, point: Point) -> Job:
        """It scores dev alone, so its plan holds no test set."""
        return lasting(job_from(overridden(self.entries(point), ON_DEV), self.job_file))

    def plan(self, point: Point) -> Plan:
        return plan_job(self.trial_job(point), self.inputs)

    def training(self, point: Point) -> list[Run]:
        """Return the runs that train a point's models, without retrieval."""
        job = self.trial_job(point)
        if job.trained_first:
            job = job.model_copy(update={"methods": [job.knn.after]})
        return plan_job(job, self.inputs).runs

    @cached_property
    def shared_stages(self) -> set[str]:
        first, last = (
            {stage.name for run in runs for stage in own_stages(run, ()).values()}
            for runs in self._corner_training
        )
        return first & last

    @cached_property
    def rungs(self) -> int:
        """The number of checks. It is 0 unless trials train, and learn the same domains in turn."""
        first, last = ([each.order for each in runs] for runs in self._corner_training)
        trains = any(own_stages(each, self.shared_stages) for each in self._corner_training[0])
        is_comparable = first == last and not {"methods", "orders"} & set(self.space.keys)
        return self.settings.rungs if trains and is_comparable else 0

    def judged(self, run: Run) -> list[Measurement]:
        """Return the scores that make the objective."""
        kept = [each for each in run.measurements if each.stage == run.kept]
        if names := self.settings.domains:
            return [each for each in kept if any(_is_of(each.domain, name) for name in names)]
        return [each for each in kept if each.learnt_at is not None]

    def bytes_needed(self, store: ArtifactStore) -> int:
        """Assume that no trial is stopped, and that each adds as much as the last few sampled."""
        count = min(self.trial_count, SAMPLED_TRIALS)
        points = self.points() if self.search == "grid" else self.searched.sample(count, 0)
        footprint, sizes, totals = self.corner_plans[0].footprint, dict[str, int](), []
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
        seeds, screened = self.job.seeds or [self.job.seed], len(self.retrieval_grid)
        return Record(self.name, key, self.space.keys, self.settings.metric, seeds, screened)

    @cached_property
    def _corner_training(self) -> list[list[Run]]:
        return list(map(self.training, self.space.corners))

    def _choose_method(self) -> None:
        """Take the last method that the space changes. Those before it are for comparison."""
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
        """Return the overrides that the job leaves to the sweep."""
        found = []
        if "eval.halve_dev" not in self._entries and any(x.learns_from_dev for x in jobs):
            found.append("eval.halve_dev=true")
        # Otherwise each setting would back-translate for itself, and have its own datastores.
        iterates = any(job.methods == ["iter-knn"] and job.knn.in_rounds is None for job in jobs)
        if iterates and set(RETRIEVAL_KEYS) & set(self.space.keys):
            found.append(f"knn.in_rounds={'gate' if self.job.knn.is_gated else 'fitted'}")
        domains = domains_of(self.job)
        untested = [x for x in domains.flat(domains.new) if not x.has_references("test")]
        if untested and "test" in self.job.eval.splits:
            log.warning("%s has no test pairs, so the winner gets only dev.", untested[0].location)
            found.append("eval.splits=[dev]")
        return found


def _identity(plan: Plan) -> list[object]:
    return [run.identity for run in plan.runs]


def _is_of(column: str, domain: str) -> bool:
    return column == domain or column.startswith(f"{domain}:")


def _suits_likelihood(job: Job) -> bool:
    has_own_datastores = job.methods == ["iter-knn"] and job.knn.in_rounds == "same"
    return job.method.retrieves and job.knn.lambda_ is not None and not has_own_datastores
