"""Running a whole job in this process. Starting Ray for each one would take minutes in all."""

import pickle
from types import MappingProxyType, SimpleNamespace

from safetensors.torch import load_file

from adaptmt.decoding.precision import default_device, native_precisions
from adaptmt.errors import AdaptmtError
from adaptmt.runs.job_file import load_job
from adaptmt.runs.plan import plan_job
from adaptmt.runs.recording import record_end, record_start
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Scheduler
from shell import ROOT
from small_sample import SAMPLE

QUICK = [
    f"data={SAMPLE}",
    "train.steps=4",
    "train.learning_rate=3e-3",
    "train.warmup_steps=2",
    "train.batch_tokens=150",
    "train.batches_per_step=1",
    "train.dropout=0",
    "train.label_smoothing=0.1",
    "train.precision=fp32",
    "train.clean=false",
    "ewc.sentences=4",
    "scd.beta=0.5",
    "scd_plus.sentences=8",
    "decode={beam: 1, max_length_ratio: 0.3, precision: fp32}",
    "eval.limit=4",
]


def plan(*overrides, file="scd.yaml"):
    return plan_job(load_job(ROOT / "jobs" / file, [*QUICK, *overrides]))


class Executor:
    """Tasks travel as they do to a worker, and see only what it would see of an output in S3."""

    workers, progress = 1, MappingProxyType({})
    free_memory = 2**32

    def __init__(self):
        self.waiting = []

    def hardware(self):
        precisions = native_precisions(default_device())
        return [
            {"device": "this process", "precisions": precisions, "free_memory": self.free_memory}
        ]

    def submit(self, submissions):
        self.waiting = sorted([*self.waiting, *submissions], key=lambda each: each.priority)

    def wait(self, seconds):
        submission = self.waiting.pop(0)
        try:
            self.run_step(submission)
        except AdaptmtError as error:
            return {submission.name: error}
        return {submission.name: None}

    def run_step(self, submission):
        for each in submission.tasks:
            self.run_task(pickle.loads(pickle.dumps(each)))

    def run_task(self, leased):
        leased.run()

    def stand_down(self):
        pass


def needing(*lists):
    yield from lists


def follow(goals, store, executor=None):
    """Returns the steps that it committed."""
    executor = executor or Executor()
    return [step for each in Scheduler(store, lambda: executor).run(goals) for step in each]


def finish(steps, store, executor=None):
    return follow([needing(steps)], store, executor)


def run(*overrides, file="scd.yaml"):
    planned = plan(*overrides, file=file)
    store = ArtifactStore(planned.job.output)
    record = record_start("job", planned, store)
    follow((each.goals(store) for each in planned.runs), store)
    planned = planned.as_far_as_known(store)
    rows, summary = record_end(record, planned, store)
    paths = {"output": store.output.local, "root": store.root.local}
    return SimpleNamespace(plan=planned, store=store, rows=rows, summary=summary, **paths)


def final(done, method):
    """The last stage of a method's first run."""
    run = next(each for each in done.plan.runs if each.method == method)
    return run.systems[max(run.systems)].weights


def weights_of(done, method):
    return load_file(final(done, method).source(done.store).all_files() / "model.safetensors")
