"""`adaptmt sweep`."""

from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from adaptmt.cli import tables
from adaptmt.cli.console import console
from adaptmt.cli.execution import Workers
from adaptmt.cli.run import carry_out, print_results, status_after
from adaptmt.errors import AdaptmtError
from adaptmt.experiments.job_file import load_job, write_entries
from adaptmt.experiments.ledger import Entry
from adaptmt.experiments.plans.job import plan_job
from adaptmt.experiments.step import Step
from adaptmt.experiments.store import Store
from adaptmt.experiments.submitted import lasting
from adaptmt.storage.access import send
from adaptmt.storage.files import copy_file
from adaptmt.storage.places import shown
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.sweep import Sweep
from adaptmt.sweeps.trials import BEST, SWEEPS, Record, Trial
from adaptmt.tracking.mirror import Mirror
from adaptmt.tracking.runs import Runs
from adaptmt.tracking.trials import log_trials


def sweep(job_file: Path, space_file: Path, overrides: Sequence[str], dry_run: bool) -> None:
    design = Design(job_file, space_file, overrides)
    console().print(_outline(design))
    store = Store(design.job.output)
    if dry_run:
        console().print(f"Its trials would add about {decimal(design.bytes_needed(store))}.")
        return
    runs = Runs(store.output, store.claims)
    models = [model for plan in design.corner_plans for model in plan.models]

    def on_news(trial: Trial) -> None:
        console().print(f"{trial.title} -> {_news(trial)}")
        log_trials(runs, design.job, ongoing.record, [trial], "RUNNING")

    def finish(steps: Sequence[Step], failures: dict[str, AdaptmtError] | None) -> None:
        trials.need(steps, besides=trials.steps)
        workers.finish(steps, failures)

    with Workers(store, design.job.resources, list(dict.fromkeys(models))) as workers:
        # Sweeps delete the paused models that they have scored, so only one may run at a time.
        workers.enter_context(store.claims.holding(SWEEPS, waiting_for="another sweep"))
        store.refresh()
        ongoing = Sweep(design, store, finish, on_news)
        record, status = ongoing.record, "RUNNING"
        trials = Entry.of(store, f"trials-of-{record.name}", record.key)
        try:
            if not record.is_searched:
                count = workers.runner.workers
                from adaptmt.executors import tune  # only once Ray's settings are in place

                tune.search(ongoing, count)
            best = _write_best(design, record, workers)
        except BaseException as error:
            status = status_after(error)
            raise
        finally:
            if record.trials:
                log_trials(runs, design.job, record, record.trials, status)
        console().print(f"Trial {record.ranked[0].number} wins. Scoring {shown(best)}")
        winner = plan_job(lasting(load_job(best)), design.opened)
        finished = carry_out(workers, Mirror(record.name, winner, store, runs, within=record.key))
        store.storage.remove(trials.folder)  # from now on only the winner is needed

    tables.print_trials(record)
    print(f"The best as a job: {shown(design.job.output / BEST)}\n")
    print_results(finished)


def _write_best(design: Design, record: Record, workers: Workers) -> Path:
    if not record.ranked:
        causes = dict.fromkeys(each.error for each in record.trials if each.error)
        raise AdaptmtError(
            f"no trial finished: {next(iter(causes), 'Ray Tune could not run them.')}\n"
            f"The details are in {workers.log}."
        )
    best, output = record.ranked[0], workers.store.output
    comment = f"The best trial of a sweep, with a dev {record.metric} of {best.objective:.2f}."
    write_entries(record.folder(output) / BEST, design.entries(best.point | best.chosen), comment)
    copy_file(record.folder(output) / BEST, output / BEST)
    send(record.folder(output) / BEST, output / BEST)
    return output / BEST


def _outline(design: Design) -> str:
    methods = "each method" if "methods" in design.space.keys else design.method({})
    lines = [f"Tuning {methods} on dev."]
    if design.searched.axes:
        stopping = ", with early stopping" if design.rungs else ""
        keys = ", ".join(design.searched.keys)
        lines.append(f"{design.trial_count} trials of {keys}, by {design.search} search{stopping}.")
    if grid := design.screened_grid:
        lines.append(
            f"{len(grid)} settings of {', '.join(design.screened.keys)} are screened by "
            f"likelihood, and the best {min(design.settings.decoded, len(grid))} decoded."
        )
    if design.trial_job({}).eval.halve_dev:
        lines.append("Trials learn from one half of dev, and are scored on the other.")
    return " ".join(lines)


def _news(trial: Trial) -> str:
    if trial.status == "failed":
        return f"failed: {trial.error}"
    if trial.objective is not None:
        return f"{trial.objective:.2f}"
    return "stopped" if trial.status == "stopped" else f"{trial.checks[-1]:.2f} so far"
