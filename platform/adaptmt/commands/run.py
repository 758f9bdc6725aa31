"""`adaptmt run`."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from adaptmt.commands import tables
from adaptmt.commands.execution import Workers
from adaptmt.experiments.job_file import load_job
from adaptmt.experiments.plans.job import Plan, plan_job
from adaptmt.experiments.results import Row
from adaptmt.experiments.store import RESULTS, Store
from adaptmt.experiments.submitted import lasting
from adaptmt.experiments.summary import write_results
from adaptmt.tracking import server

if TYPE_CHECKING:
    from adaptmt.tracking.mirror import Mirror


class Finished(NamedTuple):
    plan: Plan
    rows: list[Row]
    summary: list[Row]
    link: str | None  # to its view in MLflow


def run(job_file: Path, overrides: Sequence[str], dry_run: bool) -> None:
    if not dry_run:
        print_results(finish(job_file, overrides))
        return
    plan = _plan(job_file, overrides)
    store = Store(plan.job.output)
    known = plan.as_far_as_known(store)
    tables.print_plan((known if known.is_decided else plan).steps, store)
    if not known.is_decided:
        print("At most: rounds stop when dev BLEU does.")


def finish(job_file: Path, overrides: Sequence[str]) -> Finished:
    plan = _plan(job_file, overrides)
    store = Store(plan.job.output)
    # Slow to import, and a dry run tracks nothing.
    from adaptmt.tracking.mirror import Mirror
    from adaptmt.tracking.runs import Runs

    with Workers(store, plan.job.resources, plan.models) as workers:
        return carry_out(workers, Mirror(job_file.stem, plan, store, Runs(store.output)))


def _plan(job_file: Path, overrides: Sequence[str]) -> Plan:
    return plan_job(lasting(load_job(job_file, overrides)))


def carry_out(workers: Workers, mirror: "Mirror") -> Finished:
    plan, store = mirror.plan, workers.store
    try:
        workers.follow((each.steps for each in plan.unfolding(store)), mirror.update)
    except BaseException as error:
        mirror.stop(status_after(error))
        raise
    plan = plan.as_far_as_known(store)
    rows, summary = write_results(plan, store)
    mirror.update("FINISHED", summary)
    return Finished(plan, rows, summary, mirror.link)


def status_after(error: BaseException) -> str:
    return "FAILED" if isinstance(error, Exception) else "KILLED"


def print_results(finished: Finished) -> None:
    output, url = finished.plan.job.output, server.team_url()
    tables.print_stages(finished.plan, finished.rows)
    tables.print_summary(finished.summary)
    tables.print_spans(finished.rows)
    print(f"Scores, and the path of each model and datastore: {output / RESULTS}")
    print(f"Report: {_command('report', output)}")
    print(f"Dashboard: {url + (finished.link or '') if url else _command('ui', output)}")


def _command(name: str, output: Path) -> str:
    """As it is called from the user's shell, where adaptmt's environment may not be active."""
    program = ["python", "-m", "adaptmt"]
    if shutil.which("adaptmt"):
        program = ["adaptmt"]
    elif Path(sys.argv[0]).name == "adaptmt":
        program = [sys.argv[0]]
    return shlex.join([*program, name, str(output)])
