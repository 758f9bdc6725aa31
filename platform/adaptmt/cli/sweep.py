"""`adaptmt sweep`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.filesize import decimal

from adaptmt.cli import tables
from adaptmt.cli.console import console
from adaptmt.cli.run import carry_out, print_results, status_after
from adaptmt.cli.workers import Workers
from adaptmt.errors import AdaptmtError
from adaptmt.runs.job_file import load_job, write_job
from adaptmt.runs.manifest import Manifest, needs_of, record_needs
from adaptmt.runs.plan import plan_job
from adaptmt.runs.records import JobRecord
from adaptmt.runs.submitted import lasting
from adaptmt.storage.location import Location
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.sweep import Sweep
from adaptmt.sweeps.trials import BEST, METRICS, SWEEPS, Record, Trial
from adaptmt.tracking.runs import MlflowRuns
from adaptmt.tracking.trials import log_trials
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Goals, Scheduler


def sweep(job_file: Path, space_file: Path, overrides: Sequence[str], dry_run: bool) -> None:
    design = Design(job_file, space_file, overrides)
    store = ArtifactStore(design.job.output)
    console().print(f"Output: {store.output}\n{_outline(design)}")
    if dry_run:
        console().print(f"Its trials would add about {decimal(design.bytes_needed(store))}.")
        return
    runs = MlflowRuns(store.output, store.leases)
    models = [model.found for plan in design.corner_plans for model in plan.models.values()]

    def on_news(trial: Trial) -> None:
        console().print(f"{trial.title} -> {_news(trial)}")
        log_trials(runs, design.job, ongoing.record, [trial], "RUNNING")

    def keep_from_pruning(scheduler: Scheduler) -> None:
        if not needed >= scheduler.steps.keys():
            needed.update(scheduler.steps)
            record_needs(folder, needed)

    def finish(goals: Iterable[Goals]) -> None:
        workers.finish(goals, on_change=keep_from_pruning)

    with Workers(store, design.job.resources, list(dict.fromkeys(models))) as workers:
        # Sweeps delete the paused models that they have scored, so only one may run at a time.
        workers.enter_context(store.leases.holding(SWEEPS, waiting_for="another sweep"))
        store.refresh()
        if design.inputs.awaits_memory:
            workers.free_memory()
            design = Design(job_file, space_file, overrides)
        ongoing = Sweep(design, store, finish, on_news)
        record, status = ongoing.record, "RUNNING"
        trials = JobRecord(id=f"trials-of-{record.name}-{record.key[:8]}", key=record.key)
        record_needs(folder := trials.folder(store.output), needed := needs_of(folder))
        Manifest.change(store.output, lambda manifest: manifest.put(trials))
        try:
            if not record.is_searched:
                count = workers.executor.workers
                from adaptmt.executors import tune  # only once Ray's settings are in place

                tune.search(ongoing, count)
            best = _write_best(design, record, workers)
        except BaseException as error:
            status = status_after(error)
            raise
        finally:
            if record.trials:
                log_trials(runs, design.job, record, record.trials, status)
        console().print(f"Trial {record.ranked[0].number} wins. Scoring {best}")
        winner = plan_job(lasting(load_job(best)), design.inputs)
        finished = carry_out(record.name, winner, workers, (runs, record.key))
        folder.remove()  # from now on only the winner is needed

    tables.print_trials(record)
    print(f"The best as a job: {design.job.output / BEST}\n")
    print_results(finished)


def _write_best(design: Design, record: Record, workers: Workers) -> Location:
    if not record.ranked:
        causes = dict.fromkeys(each.error for each in record.trials if each.error)
        raise AdaptmtError(
            f"no trial finished: {next(iter(causes), 'Ray Tune could not run them.')}\n"
            f"The details are in {workers.log}."
        )
    best, output = record.ranked[0], workers.store.output
    comment = (
        f"The best trial of a sweep, with {best.objective:.2f} {METRICS[record.metric]} on dev."
    )
    settings = {key: x.value for key, x in design.final_entries(best.point | best.chosen).items()}
    for file in (record.folder(output) / BEST, output / BEST):
        write_job(file.local, settings, comment)
        file.upload()
    return output / BEST


def _outline(design: Design) -> str:
    methods = "each method" if "methods" in design.space.keys else design.method({})
    lines = [f"Tuning {methods} on dev."]
    if design.searched.axes:
        stopping = ", with early stopping" if design.rungs else ""
        keys = ", ".join(design.searched.keys)
        lines.append(f"{design.trial_count} trials of {keys}, by {design.search} search{stopping}.")
    if grid := design.retrieval_grid:
        lines.append(
            f"{len(grid)} settings of {', '.join(design.by_likelihood.keys)} are ranked by "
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
