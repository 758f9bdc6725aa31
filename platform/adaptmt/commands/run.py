"""`adaptmt run`."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from adaptmt.commands import tables
from adaptmt.commands.execution import finish
from adaptmt.experiments.job_file import flat_settings, load_job
from adaptmt.experiments.plans.job import plan_job
from adaptmt.experiments.results import RESULTS, rows_of
from adaptmt.experiments.store import Store
from adaptmt.files import write_json_lines
from adaptmt.runtime.environment import lasting_output
from adaptmt.tracking import server


def run(job_file: Path, overrides: Sequence[str], dry_run: bool) -> None:
    job = load_job(job_file, overrides)
    plan, output = plan_job(job), lasting_output(job.output)
    store = Store(output)
    if dry_run:
        tables.print_plan(plan.steps, store)
        return

    from adaptmt.tracking.mirror import Mirror  # slow to import, and a dry run tracks nothing

    with store.lock():
        mirror = Mirror(job_file.stem, flat_settings(job), plan, store)
        try:
            finish(plan.steps, plan.models, store, job.resources, mirror.update)
        except BaseException as error:
            mirror.stop("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        rows = [row for course in plan.courses for row in rows_of(course, store)]
        write_json_lines(store.output / RESULTS, rows)
        mirror.update("FINISHED")

    tables.print_scores(rows)
    print(f"Scores, and the path of each model and datastore: {output / RESULTS}")
    if uri := server.team_uri():
        print(f"Dashboard: {server.without_credentials(uri)}")
    else:
        print(f"Dashboard: {shlex.join([*_program(), 'ui', str(output)])}")


def _program() -> list[str]:
    """How to call adaptmt from the user's shell, where its environment may not be active."""
    if shutil.which("adaptmt"):
        return ["adaptmt"]
    return [sys.argv[0]] if Path(sys.argv[0]).name == "adaptmt" else ["python", "-m", "adaptmt"]
