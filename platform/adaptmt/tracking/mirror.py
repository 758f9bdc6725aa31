"""Copying the store's results into MLflow: a parent run a job, and a child run a course.

Runs are found again by a tag made from their steps' names, and only what they lack is logged. So
mirroring can be repeated at any time, and catches up after an interruption.
"""

import json
import logging
import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException

from adaptmt.experiments.job_file import flat_settings
from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.plans.job import Plan
from adaptmt.experiments.results import Row, rows_of
from adaptmt.experiments.step import digest
from adaptmt.experiments.store import RESULTS, SUMMARY, Store
from adaptmt.tracking import server
from adaptmt.tracking.metrics import Points, points_of, safe_name, summary_points

KEY_TAG = "adaptmt.key"

log = logging.getLogger(__name__)


def _identity(course: Course) -> list[Any]:
    names = [each.score.name for each in course.measurements]
    return [*names, course.rounds.patience, course.job.eval.stages] if course.rounds else names


class Mirror:
    def __init__(self, name: str, settings: dict[str, Any], plan: Plan, store: Store) -> None:
        self.name, self.settings, self.plan, self.store = name, settings, plan, store
        self._key = digest({course.title: _identity(course) for course in plan.courses})
        self._runs: dict[str, Run] = {}
        self._mirrored: dict[str, list[Row]] = {}  # by course
        self._reachable = True

    def update(self, status: str = "RUNNING", summary: Sequence[Row] = ()) -> None:
        """Log what is new. `status` goes to the job and its unfinished courses."""
        if not self._reachable:
            return
        try:
            parent = self._run(self._key, self.name, {}, self.settings)
            courses = self.plan.as_far_as_known(self.store).courses
            for course in courses:
                self._update_course(course, parent, status)
            if status == "FINISHED" and parent.info.status != "FINISHED":
                for course in courses:
                    self._log_points(self._run_of(course, parent), summary_points(course, summary))
                for name in (RESULTS, SUMMARY):
                    self._client.log_artifact(parent.info.run_id, str(self.store.output / name))
            self._set_status(parent, status)
        except (MlflowException, OSError) as error:
            self._reachable = False
            cause = server.without_credentials(str(error).splitlines()[0])
            log.warning("MLflow failed, and will catch up when the job is run again: %s", cause)

    def stop(self, status: str) -> None:
        """Mark a job that ends early. One that never got going leaves no run."""
        if self._runs:
            self.update(status)

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(server.team_uri() or server.local_uri(self.store.output))

    @cached_property
    def _experiment(self) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or f"adaptmt {self.store.output.name}"
        if found := self._client.get_experiment_by_name(name):
            return found.experiment_id
        artifacts = None if server.team_uri() else (self.store.output / server.ARTIFACTS).as_uri()
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return self._client.create_experiment(name, artifacts, kind)

    def _run(self, key: str, name: str, tags: dict[str, str], params: dict[str, Any]) -> Run:
        if key not in self._runs:
            found = self._client.search_runs([self._experiment], f"tags.`{KEY_TAG}` = '{key}'")
            tags = tags | {KEY_TAG: key}
            run = found[0] if found else self._client.create_run(self._experiment, None, tags, name)
            # Params cannot change, and a rerun may bring other paths or another worker count.
            missing = [
                Param(each, value if isinstance(value, str) else json.dumps(value))
                for each, value in params.items()
                if each not in run.data.params
            ]
            self._client.log_batch(run.info.run_id, params=missing)
            self._runs[key] = run
        return self._runs[key]

    def _run_of(self, course: Course, parent: Run) -> Run:
        key = digest([self._key, course.title])
        if key in self._runs:
            return self._runs[key]
        labels = {"method": course.method, "order": " > ".join(course.order)}
        tags = {"mlflow.parentRunId": parent.info.run_id}
        return self._run(key, course.title, tags, flat_settings(course.job) | labels)

    def _update_course(self, course: Course, parent: Run, status: str) -> None:
        run = self._run_of(course, parent)
        if run.info.status == "FINISHED":
            return
        rows = rows_of(course, self.store)
        if rows != (mirrored := self._mirrored.get(course.title, [])):
            self._log_points(run, points_of(course, rows, self.store))
            self._client.set_tag(run.info.run_id, "sacrebleu.bleu", rows[0]["signature"])
            self._client.set_tag(run.info.run_id, "sacrebleu.chrf", rows[0]["chrf_signature"])
            self._log_hypotheses(run, [row for row in rows if row not in mirrored])
            self._mirrored[course.title] = rows
        is_whole = course.kept is not None and len(rows) == len(course.measurements)
        self._set_status(run, "FINISHED" if is_whole else status)

    def _log_points(self, run: Run, points: Points) -> None:
        run_id, names = run.info.run_id, {name for name, _ in points}
        logged = {
            (metric.key, metric.step)
            for name in names & set(self._client.get_run(run_id).data.metrics)
            for metric in self._client.get_metric_history(run_id, name)
        }
        now = int(1000 * time.time())
        new = [Metric(k[0], value, now, k[1]) for k, value in points.items() if k not in logged]
        self._client.log_batch(run_id, metrics=new)

    def _log_hypotheses(self, run: Run, rows: list[Row]) -> None:
        for row in rows:
            text = (self.store.output / row["hypotheses"]).read_text(encoding="utf-8")
            name = f"stage-{row['stage']}/{safe_name(row['domain'])}.{row['split']}.txt"
            self._client.log_text(run.info.run_id, text, f"hypotheses/{name}")

    def _set_status(self, run: Run, status: str) -> None:
        if run.info.status in (status, "FINISHED"):
            return
        if status == "RUNNING":
            self._client.update_run(run.info.run_id, status)
        else:
            self._client.set_terminated(run.info.run_id, status)
        self._runs[run.data.tags[KEY_TAG]] = self._client.get_run(run.info.run_id)
