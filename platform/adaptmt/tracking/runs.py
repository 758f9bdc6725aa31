"""The MLflow runs of an output.

Runs are found again by a key in their tags, and only what they lack is logged. So logging can be
repeated at any time, and catches up after an interruption.
"""

import colorsys
import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run

from adaptmt.errors import AdaptmtError
from adaptmt.runs.records import RESULTS, SUMMARY
from adaptmt.storage.files import atomic
from adaptmt.storage.location import Location
from adaptmt.storage.secrets import without_credentials
from adaptmt.tracking import server
from adaptmt.workflow.leases import Leases

KEY_TAG, RESULTS_TAG, PARENT_TAG = "adaptmt.key", "adaptmt.results", "mlflow.parentRunId"
RETRY_SECONDS = 300

Points = dict[tuple[str, int], float]  # by metric name and step

log = logging.getLogger(__name__)


def require_reachable(uri: str) -> str:
    """Return the URI as it may be shown."""
    named = without_credentials(uri)
    try:
        MlflowClient(uri).search_experiments(max_results=1)
    except Exception as error:  # its databases each raise their own
        raise AdaptmtError(
            f"MLflow at {named} does not answer: {server.cause_of(error):.200}. Start it, or "
            "correct MLFLOW_TRACKING_URI."
        ) from None
    return named


class MlflowRuns:
    """With a job's `leases`, it logs in turn with other jobs, so that nothing is logged twice."""

    def __init__(self, output: Location, leases: Leases | None = None) -> None:
        self.output, self._leases, self._retry_at = output.resolve(), leases, 0.0
        self.opened: dict[str, Run] = {}  # by key

    @property
    def is_worth_trying(self) -> bool:
        return time.monotonic() >= self._retry_at

    @contextmanager
    def best_effort(self) -> Iterator[None]:
        """The output holds the results, so no work ends because MLflow is down."""
        with self._leases.holding(server.DATABASE) if self._leases else nullcontext():
            try:
                yield
            except Exception as error:  # its databases and artifact stores each raise their own
                self._retry_at, cause = time.monotonic() + RETRY_SECONDS, server.cause_of(error)
                log.warning("MLflow failed, and catches up later or on the next run: %s", cause)

    @cached_property
    def client(self) -> MlflowClient:
        if not server.is_tracked(self.output):
            # MLflow cannot finish a database that was left half made.
            with atomic(server.database(self.output)) as draft:
                create_database(draft)
        return MlflowClient(server.team_uri() or server.local_uri(self.output))

    @cached_property
    def experiment(self) -> str:
        if found := self._find_experiment():
            return found
        # Only a server has a place of its own for artifacts. Left alone they would go to ./mlruns.
        artifacts = None if server.team_url() else server.artifacts_uri(self.output)
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return self.client.create_experiment(self._experiment_name, artifacts, kind)

    def open(self, key: str, name: str, params: dict[str, Any], parent: Run | None = None) -> Run:
        if key not in self.opened:
            found = self.client.search_runs([self.experiment], f"tags.`{KEY_TAG}` = '{key}'")
            tags = {KEY_TAG: key, "mlflow.runColor": _colour(len(self.opened))}
            tags |= {PARENT_TAG: parent.info.run_id} if parent else {}
            run = found[0] if found else self.client.create_run(self.experiment, None, tags, name)
            # Params cannot change, and a rerun may bring other paths or another worker count.
            missing = [
                Param(each, value if isinstance(value, str) else json.dumps(value))
                for each, value in params.items()
                if each not in run.data.params
            ]
            self.client.log_batch(run.info.run_id, params=missing)
            self.opened[key] = run
        return self.opened[key]

    def children(self, parent: Run) -> list[Run]:
        """Return at most a thousand of them."""
        return self._search(f"tags.`{PARENT_TAG}` = '{parent.info.run_id}'")

    def parents(self) -> list[Run]:
        """Return the MLflow run of each job and sweep, newest first."""
        return self._search(f"tags.`{KEY_TAG}` != '' AND tags.`{PARENT_TAG}` IS NULL")

    def log_points(self, run: Run, points: Points) -> None:
        run_id, names = run.info.run_id, {name for name, _ in points}
        logged = {
            (metric.key, metric.step)
            for name in names & set(self.client.get_run(run_id).data.metrics)
            for metric in self.client.get_metric_history(run_id, name)
        }
        now = int(1000 * time.time())
        new = [Metric(k[0], value, now, k[1]) for k, value in points.items() if k not in logged]
        self.client.log_batch(run_id, metrics=new)

    def set_status(self, run: Run, status: str) -> None:
        if run.info.status in (status, "FINISHED"):
            return
        if status == "RUNNING":
            self.client.update_run(run.info.run_id, status)
        else:
            self.client.set_terminated(run.info.run_id, status)
        self.opened[run.data.tags[KEY_TAG]] = self.client.get_run(run.info.run_id)

    def log_results(self, run: Run) -> None:
        if run.data.tags.get(RESULTS_TAG) != (digest := self._results_digest()):
            for name in (RESULTS, SUMMARY):
                self.client.log_artifact(run.info.run_id, str(self.output.local / name))
            self.client.set_tag(run.info.run_id, RESULTS_TAG, digest)

    def attach(self, path: Path) -> int:
        """Attach a file to the runs that hold the output's present results, and count those."""
        if not server.is_tracked(self.output):
            return 0
        runs = self._search(f"tags.`{RESULTS_TAG}` = '{self._results_digest()}'")
        if not server.team_uri():  # the runs of a copied output still point into the original
            own = f"{server.artifacts_uri(self.output)}/"
            runs = [each for each in runs if each.info.artifact_uri.startswith(own)]
        for run in runs:
            self.client.log_artifact(run.info.run_id, str(path))
        return len(runs)

    @property
    def _experiment_name(self) -> str:
        return os.environ.get("MLFLOW_EXPERIMENT_NAME") or f"adaptmt {self.output.path.name}"

    def _find_experiment(self) -> str | None:
        found = self.client.get_experiment_by_name(self._experiment_name)
        return found.experiment_id if found else None

    def _search(self, condition: str) -> list[Run]:
        if server.team_uri():
            experiments = list(filter(None, [self._find_experiment()]))
        else:  # all of it is this output's, under whatever names the folder has had
            experiments = [each.experiment_id for each in self.client.search_experiments()]
        return self.client.search_runs(experiments, condition) if experiments else []

    def _results_digest(self) -> str:
        return hashlib.sha256((self.output.local / RESULTS).read_bytes()).hexdigest()


def create_database(file: Path) -> None:
    MlflowClient(server.sqlite_uri(file)).search_experiments()


def _colour(number: int) -> str:
    """Hues lie a golden angle apart. MLflow's own choice repeats within a handful of runs."""
    channels = colorsys.hls_to_rgb(number * 0.382 % 1, (0.35, 0.5, 0.65)[number % 3], 0.6)
    return "#" + "".join(f"{round(255 * each):02x}" for each in channels)
