"""Copying a sweep's record into MLflow: a parent run a sweep, and a child run a trial."""

import json

from adaptmt.runs.job import Job
from adaptmt.runs.job_file import flat_settings
from adaptmt.sweeps.trials import Record, Trial, text_of
from adaptmt.tracking import views
from adaptmt.tracking.metrics import metric_name, safe_name
from adaptmt.tracking.runs import MlflowRuns
from adaptmt.workflow.step import digest

STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


def log_trials(
    runs: MlflowRuns, job: Job, record: Record, trials: list[Trial], status: str
) -> None:
    if not runs.is_worth_trying:
        return
    with runs.best_effort():
        fixed = {key: x for key, x in flat_settings(job).items() if key not in record.keys}
        swept = {views.SWEPT: json.dumps(list(map(_param, record.keys)))}
        parent = runs.open(record.key, f"sweep {record.name}", fixed | swept)
        for trial in trials:
            if record.screened and trial.status == "running":
                continue  # its name would lack the settings that are yet to be chosen
            seeds = record.seeds if len(record.seeds) > 1 else record.seeds[0]
            params = {"method": trial.method, "order": " > ".join(trial.order), "seed": seeds}
            params |= {_param(key): text_of(key, x) for key, x in trial.settings.items()}
            run = runs.open(digest([record.key, trial.number]), trial.title, params, parent)
            points = {(f"trial/check_{rung}", 0): x for rung, x in enumerate(trial.checks, 1)}
            if trial.objective is not None:
                points[views.OBJECTIVE, 0] = trial.objective
                for domain, score in trial.scores.items():
                    points[f"trial/{metric_name(record.metric)}/{safe_name(domain)}", 0] = score
            runs.log_points(run, points)
            if trial.error:
                runs.client.set_tag(run.info.run_id, "mlflow.note.content", trial.error[:1000])
            runs.set_status(run, STATUSES.get(trial.status, status))
        runs.set_status(parent, status)


def _param(key: str) -> str:
    """A trial has one order and one method, and goes by the same names as any other run."""
    return {"orders": "order", "methods": "method"}.get(
        key, ".".join(map(safe_name, key.split(".")))
    )
