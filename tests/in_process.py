"""Running a whole job in this process. Starting Ray for each one would take minutes in all."""

from types import SimpleNamespace

from adaptmt.experiments.errands import Dispatcher
from adaptmt.experiments.job_file import load_job
from adaptmt.experiments.plans.job import plan_job
from adaptmt.experiments.scheduler import execute, unfinished
from adaptmt.experiments.store import Store
from adaptmt.experiments.summary import write_results
from shell import ROOT

QUICK = [
    "train.steps=4",
    "train.learning_rate=3e-3",
    "train.warmup_steps=2",
    "train.batch_tokens=150",
    "train.batches_per_step=1",
    "train.precision=fp32",
    "ewc.sentences=4",
    "scd_plus.sentences=8",
    "decode={beam: 1, max_length_ratio: 0.3, precision: fp32}",
    "eval.limit=4",
]


def plan(*overrides, file="scd.yaml"):
    return plan_job(load_job(ROOT / "jobs" / file, [*QUICK, *overrides]))


class Runner:
    """Parts travel as they do to a worker, and see only what it would see of an output in S3."""

    workers = 1

    def __init__(self, store):
        self._dispatcher = Dispatcher(store, shares_disk=True)

    def __call__(self, lane, wave):
        for part in unfinished(wave):
            self._dispatcher.errand(part).run()


def finish(agenda, store):
    for steps in agenda:
        list(execute(steps, store, Runner(store)))


def run(*overrides, file="scd.yaml"):
    planned = plan(*overrides, file=file)
    store = Store(planned.courses[0].job.output)
    finish((each.steps for each in planned.unfolding(store)), store)
    planned = planned.as_far_as_known(store)
    rows, summary = write_results(planned, store)
    return SimpleNamespace(
        plan=planned, output=store.output, root=store.root, rows=rows, summary=summary
    )


def final(done, method):
    """The last stage of a method's first course."""
    course = next(each for each in done.plan.courses if each.method == method)
    return course.systems[max(course.systems)].weights
