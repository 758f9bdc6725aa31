"""Copying the store's results into MLflow: a parent run a job, and a child run a course."""

from collections.abc import Sequence

from mlflow.entities import Run

from adaptmt.experiments.job_file import flat_settings
from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.plans.job import Plan
from adaptmt.experiments.results import Row, rows_of
from adaptmt.experiments.step import digest
from adaptmt.experiments.store import Store
from adaptmt.tracking import views
from adaptmt.tracking.metrics import points_of, safe_name, summary_points
from adaptmt.tracking.runs import Runs


class Mirror:
    """The winner of a sweep goes under the sweep's run, whose key is `within`."""

    def __init__(
        self, name: str, plan: Plan, store: Store, runs: Runs, within: str | None = None
    ) -> None:
        self.name, self.plan, self.store, self.runs = name, plan, store, runs
        self._key, self._within = plan.key, within
        self._mirrored: dict[str, list[Row]] = {}  # by course
        self.link: str | None = None  # to the job's view, below a server's address

    def update(self, status: str = "RUNNING", summary: Sequence[Row] = ()) -> None:
        """Log what is new. `status` goes to the job and its unfinished courses."""
        if not self.runs.is_worth_trying:
            return
        with self.runs.best_effort():
            settings = flat_settings(self.plan.job)
            parent = self.runs.open(self._within or self._key, self.name, settings)
            courses = self.plan.as_far_as_known(self.store).courses
            for course in courses:
                self._update_course(course, parent, status)
            if status == "FINISHED":
                for course in courses if self._within or parent.info.status != "FINISHED" else ():
                    points = summary_points(course, summary)
                    self.runs.log_points(self._run_of(course, parent), points)
                self.runs.log_results(parent)
                self.link = views.publish(self.runs, parent).link
            self.runs.set_status(parent, status)

    def stop(self, status: str) -> None:
        """Mark a job that ends early. One that never got going leaves no run."""
        if self.runs.opened:
            self.update(status)

    def _run_of(self, course: Course, parent: Run) -> Run:
        key = digest([self._key, course.title, *filter(None, [self._within])])
        if key in self.runs.opened:
            return self.runs.opened[key]
        labels = {"method": course.method, "order": " > ".join(course.order)}
        name = f"winner: {course.title}" if self._within else course.title
        return self.runs.open(key, name, flat_settings(course.job) | labels, parent)

    def _update_course(self, course: Course, parent: Run, status: str) -> None:
        run, client = self._run_of(course, parent), self.runs.client
        if run.info.status == "FINISHED":
            return
        rows = rows_of(course, self.store)
        if rows != (mirrored := self._mirrored.get(course.title, [])):
            self.runs.log_points(run, points_of(course, rows, self.store))
            if not mirrored:
                client.set_tag(run.info.run_id, "sacrebleu.bleu", rows[0]["signature"])
                client.set_tag(run.info.run_id, "sacrebleu.chrf", rows[0]["chrf_signature"])
            self._log_hypotheses(run, [row for row in rows if row not in mirrored])
            self._mirrored[course.title] = rows
        is_whole = course.kept is not None and len(rows) == len(course.measurements)
        self.runs.set_status(run, "FINISHED" if is_whole else status)

    def _log_hypotheses(self, run: Run, rows: list[Row]) -> None:
        for row in rows:
            text = (self.store.output / row["hypotheses"]).read_text(encoding="utf-8")
            name = f"stage-{row['stage']}/{safe_name(row['domain'])}.{row['split']}.txt"
            self.runs.client.log_text(run.info.run_id, text, f"hypotheses/{name}")
