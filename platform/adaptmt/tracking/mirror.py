"""Copying a job's results into MLflow: a parent for the job, and a child for each of its runs."""

import time
from collections.abc import Sequence

from mlflow.entities import Run as MlflowRun

from adaptmt.runs.job_file import flat_settings
from adaptmt.runs.plan import Plan
from adaptmt.runs.records import Row
from adaptmt.runs.results import rows_of
from adaptmt.runs.run import Run
from adaptmt.tracking import views
from adaptmt.tracking.metrics import points_of, safe_name, summary_points
from adaptmt.tracking.runs import MlflowRuns
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import digest

REST = 30  # times as long as an update took, so that a job of many runs spends little on them


class Mirror:
    """The winner of a sweep goes under the sweep's MLflow run, whose key is `within`."""

    def __init__(
        self,
        name: str,
        plan: Plan,
        store: ArtifactStore,
        runs: MlflowRuns | None = None,
        within: str | None = None,
    ) -> None:
        self._name, self._plan, self._store, self._within = name, plan, store, within
        self._runs, self._due = runs or MlflowRuns(store.output, store.leases), 0.0
        self._mirrored: dict[str, list[Row]] = {}  # by run
        self.link: str | None = None  # to the job's view, below a server's address

    def keep_up(self) -> None:
        if (started := time.monotonic()) > self._due:
            self.update()
            self._due = started + REST * (time.monotonic() - started)

    def update(self, status: str = "RUNNING", summary: Sequence[Row] = ()) -> None:
        """Log what is new. `status` goes to the job and its unfinished runs."""
        if not (mlflow := self._runs).is_worth_trying:
            return
        with mlflow.best_effort():
            settings = flat_settings(self._plan.job)
            parent = mlflow.open(self._within or self._plan.key, self._name, settings)
            runs = self._plan.as_far_as_known(self._store).runs
            for run in runs:
                self._update_run(run, self._child(run, parent), status)
            if status == "FINISHED":
                for run in runs if self._within or parent.info.status != "FINISHED" else ():
                    mlflow.log_points(self._child(run, parent), summary_points(run, summary))
                mlflow.log_results(parent)
                self.link = views.publish(mlflow, parent).link
            mlflow.set_status(parent, status)

    def _child(self, run: Run, parent: MlflowRun) -> MlflowRun:
        key = digest([self._plan.key, run.title, *filter(None, [self._within])])
        if key in self._runs.opened:
            return self._runs.opened[key]
        labels = {"method": run.method, "order": " > ".join(run.order)}
        has_won = self._within and run.method == self._plan.job.titles[-1]  # after its baselines
        name = f"winner: {run.title}" if has_won else run.title
        return self._runs.open(key, name, flat_settings(run.job) | labels, parent)

    def _update_run(self, run: Run, child: MlflowRun, status: str) -> None:
        if child.info.status == "FINISHED":
            return
        rows, client = rows_of(run, self._store), self._runs.client
        if rows != (mirrored := self._mirrored.get(run.title, [])):
            self._runs.log_points(child, points_of(run, rows, self._store))
            if not mirrored:
                client.set_tag(child.info.run_id, "sacrebleu.bleu", rows[0]["signature"])
                client.set_tag(child.info.run_id, "sacrebleu.chrf", rows[0]["chrf_signature"])
            self._log_hypotheses(child, [row for row in rows if row not in mirrored])
            self._mirrored[run.title] = rows
        is_whole = run.kept is not None and len(rows) == len(run.measurements)
        self._runs.set_status(child, "FINISHED" if is_whole else status)

    def _log_hypotheses(self, child: MlflowRun, rows: list[Row]) -> None:
        for row in rows:
            text = (self._store.output / row["hypotheses"]).fetch().read_text(encoding="utf-8")
            name = f"stage-{row['stage']}/{safe_name(row['domain'])}.{row['split']}.txt"
            self._runs.client.log_text(child.info.run_id, text, f"hypotheses/{name}")
