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
from adaptmt.experiments.store import RESULTS, Store
from adaptmt.experiments.summary import write_results
from adaptmt.runtime.environment import lasting_output
from adaptmt.tracking import server


def run(job_file: Path, overrides: Sequence[str], dry_run: bool) -> None:
    job = load_job(job_file, overrides)
    output, earlier = lasting_output(job.output), job.continues and lasting_output(job.continues)
    plan = plan_job(job.model_copy(update={"output": output, "continues": earlier}))
    store = Store(output)
    if dry_run:
        known = plan.as_far_as_known(store)
        tables.print_plan((known if known.is_decided else plan).steps, store)
        if not known.is_decided:
            print("At most: rounds stop when dev BLEU does.")
        return

    from adaptmt.tracking.mirror import Mirror  # slow to import, and a dry run tracks nothing

    with store.lock():
        mirror = Mirror(job_file.stem, flat_settings(job), plan, store)
        try:
            agenda = (each.steps for each in plan.unfolding(store))
            finish(agenda, plan.models, store, job.resources, mirror.update)
        except BaseException as error:
            mirror.stop("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        plan = plan.as_far_as_known(store)
        rows, summary = write_results(plan, store)
        mirror.update("FINISHED", summary)

    tables.print_stages(plan, rows)
    tables.print_summary(summary)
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
