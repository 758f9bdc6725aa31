"""`adaptmt run`."""

import logging
import shlex
import shutil
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from adaptmt.cli import tables
from adaptmt.cli.console import console
from adaptmt.cli.stages import describe_settings, stages_that_learnt_nothing
from adaptmt.cli.workers import Workers
from adaptmt.runs.job_file import load_job
from adaptmt.runs.plan import Inputs, Plan, plan_job
from adaptmt.runs.recording import record_end, record_start
from adaptmt.runs.records import RESULTS, Row
from adaptmt.runs.submitted import lasting
from adaptmt.storage.location import Location
from adaptmt.tracking import server
from adaptmt.workflow.artifacts import ArtifactStore

if TYPE_CHECKING:
    from adaptmt.tracking.mirror import Mirror
    from adaptmt.tracking.runs import MlflowRuns

log = logging.getLogger(__name__)


class FinishedJob(NamedTuple):
    plan: Plan
    rows: list[Row]
    summary: list[Row]
    link: str | None  # to its view in MLflow


def run(job_file: Path, overrides: Sequence[str], dry_run: bool) -> None:
    if not dry_run:
        print_results(finish(job_file, overrides))
        return
    job = lasting(load_job(job_file, overrides))
    plan = plan_job(job, inputs := Inputs.for_output(job.output))
    known = plan.as_far_as_known(store := ArtifactStore(plan.job.output))
    tables.print_plan(known if known.is_decided else plan, store)
    for line in describe_settings(plan.steps):
        print(line)
    if inputs.awaits_memory:
        print("Batches will be smaller if the workers have too little memory for these.")
    if not known.is_decided:
        print("At most: rounds stop when dev BLEU does.")


def finish(job_file: Path, overrides: Sequence[str]) -> FinishedJob:
    job = lasting(load_job(job_file, overrides))
    store = ArtifactStore(job.output)
    console().print(f"Output: {store.output}")
    plan = plan_job(job, inputs := Inputs.for_output(job.output))
    with Workers(store, job.resources, [each.found for each in plan.models.values()]) as workers:
        if inputs.awaits_memory:
            inputs.free_memory = workers.free_memory()
            plan = plan_job(job, inputs)
        return carry_out(job_file.stem, plan, workers)


def carry_out(
    name: str, plan: Plan, workers: Workers, sweep: tuple[MlflowRuns, str] | None = None
) -> FinishedJob:
    """The winner of a sweep is given that sweep's MLflow runs and its key."""
    store = workers.store
    record, steps = record_start(name, plan, store), plan.as_far_as_known(store).steps
    console().print(f"{len(steps)} steps, {sum(map(store.is_done, steps))} already done")
    for line in describe_settings(each for each in steps if not store.is_done(each)):
        console().print(line)

    @cache
    def mirror() -> Mirror:
        from adaptmt.tracking.mirror import Mirror  # slow, so it is imported while workers start

        return Mirror(name, plan, store, *sweep or ())

    workers.while_starting = lambda: mirror().update()
    try:
        goals = (each.goals(store) for each in plan.runs)
        workers.finish(
            goals,
            record.stages_to_train,
            lambda _: mirror().keep_up() if workers.hardware else None,
        )
    except BaseException as error:
        if mirror.cache_info().currsize:  # a job that never got going leaves no MLflow run
            mirror().update(status_after(error))
        raise
    if workers.hardware:
        record.hardware, record.resolved = workers.hardware, store.resolved
    known = plan.as_far_as_known(store)
    with store.leases.holding(RESULTS):
        rows, summary = record_end(record, known, store)
        mirror().update("FINISHED", summary)
    for label in stages_that_learnt_nothing(known.steps, store):
        log.warning("%s learnt nothing: no check on dev beat its start, which is kept.", label)
    return FinishedJob(known, rows, summary, mirror().link)


def status_after(error: BaseException) -> str:
    return "FAILED" if isinstance(error, Exception) else "KILLED"


def print_results(finished: FinishedJob) -> None:
    output, url = finished.plan.job.output, server.team_url()
    tables.print_stages(finished.plan, finished.rows)
    tables.print_summary(finished.summary)
    tables.print_spans(finished.rows)
    print(f"Scores, and the path of each model and datastore: {output / RESULTS}")
    print(f"Report: {_command('report', output)}")
    print(f"Dashboard: {url + (finished.link or '') if url else _command('ui', output)}")


def _command(name: str, output: Location) -> str:
    """Spell a command for the user's shell, where adaptmt's environment may not be active."""
    program = ["python", "-m", "adaptmt"]
    if shutil.which("adaptmt"):
        program = ["adaptmt"]
    elif Path(sys.argv[0]).name == "adaptmt":
        program = [sys.argv[0]]
    return shlex.join([*program, name, str(output)])
