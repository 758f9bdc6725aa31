"""`adaptmt run`."""

import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from adaptmt.cli import tables
from adaptmt.cli.execution import Workers
from adaptmt.experiments.job_file import load_job
from adaptmt.experiments.ledger import Entry
from adaptmt.experiments.plans.job import Plan, plan_job
from adaptmt.experiments.results import Row
from adaptmt.experiments.step import Step
from adaptmt.experiments.store import RESULTS, Store
from adaptmt.experiments.submitted import lasting
from adaptmt.experiments.summary import write_results
from adaptmt.storage.places import shown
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
    tables.print_plan(known if known.is_decided else plan, store)
    if not known.is_decided:
        print("At most: rounds stop when dev BLEU does.")


def finish(job_file: Path, overrides: Sequence[str]) -> Finished:
    plan = _plan(job_file, overrides)
    store = Store(plan.job.output)
    # Slow to import, and a dry run tracks nothing.
    from adaptmt.tracking.mirror import Mirror
    from adaptmt.tracking.runs import Runs

    with Workers(store, plan.job.resources, plan.models) as workers:
        runs = Runs(store.output, store.claims)
        return carry_out(workers, Mirror(job_file.stem, plan, store, runs))


def _plan(job_file: Path, overrides: Sequence[str]) -> Plan:
    return plan_job(lasting(load_job(job_file, overrides)))


def carry_out(workers: Workers, mirror: "Mirror") -> Finished:  # noqa: UP037
    plan, store = mirror.plan, workers.store
    entry = Entry.of(store, mirror.name, plan.key)

    def agenda() -> Iterator[list[Step]]:
        for known in plan.unfolding(store):
            entry.need(known.steps)
            yield known.steps

    try:
        workers.follow(agenda(), mirror.update)
    except BaseException as error:
        mirror.stop(status_after(error))
        raise
    plan = plan.as_far_as_known(store)
    with store.claims.holding(RESULTS):
        rows, summary = write_results(plan, store)
        entry.keep_results()
        mirror.update("FINISHED", summary)
    return Finished(plan, rows, summary, mirror.link)


def status_after(error: BaseException) -> str:
    return "FAILED" if isinstance(error, Exception) else "KILLED"


def print_results(finished: Finished) -> None:
    output, url = finished.plan.job.output, server.team_url()
    tables.print_stages(finished.plan, finished.rows)
    tables.print_summary(finished.summary)
    tables.print_spans(finished.rows)
    print(f"Scores, and the path of each model and datastore: {shown(output / RESULTS)}")
    print(f"Report: {_command('report', output)}")
    print(f"Dashboard: {url + (finished.link or '') if url else _command('ui', output)}")


def _command(name: str, output: Path) -> str:
    """As it is called from the user's shell, where adaptmt's environment may not be active."""
    program = ["python", "-m", "adaptmt"]
    if shutil.which("adaptmt"):
        program = ["adaptmt"]
    elif Path(sys.argv[0]).name == "adaptmt":
        program = [sys.argv[0]]
    return shlex.join([*program, name, shown(output)])
