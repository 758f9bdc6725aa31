"""Recording a job in its output: when it starts, and when it has finished."""

import logging

from adaptmt.runs.job_file import write_job
from adaptmt.runs.manifest import Manifest, record_needs
from adaptmt.runs.plan import Plan
from adaptmt.runs.provenance import changes, new_record, now
from adaptmt.runs.records import DROPPED, RESULTS, SUMMARY, JobRecord, Row
from adaptmt.runs.results import dropped_rows, rows_of, systems_of, write_texts
from adaptmt.runs.summary import summarise
from adaptmt.storage.files import read_json_lines, write_json_lines
from adaptmt.storage.paths import exists
from adaptmt.workflow.artifacts import ArtifactStore

JOB_FILE = "job.yaml"
MOST_CHANGES = 8

log = logging.getLogger(__name__)


def record_start(name: str, plan: Plan, store: ArtifactStore) -> JobRecord:
    """A job that the output knows already keeps its record."""
    jobs = Manifest.open(store.output).jobs
    if not (record := next((each for each in jobs if each.key == plan.key), None)):
        record = new_record(name, plan)
        record.stages_to_train = [x.name for x in plan.steps if x.trains and not store.is_done(x)]
        if not all(map(store.is_done, plan.as_far_as_known(store).steps)):
            _explain(record, jobs)
        file = record.folder(store.output) / JOB_FILE
        write_job(file.local, record.settings, "The job with every key as it ran.")
        file.upload()
    record_needs(record.folder(store.output), (step.name for step in plan.steps))
    if record not in jobs:
        Manifest.change(store.output, lambda manifest: manifest.put(record))
    return record


def record_end(record: JobRecord, plan: Plan, store: ArtifactStore) -> tuple[list[Row], list[Row]]:
    """Write and return the scores and the summary of a plan that has finished."""
    folder, rows = record.folder(store.output), [x for y in plan.runs for x in rows_of(y, store)]
    rows = [each | {"job": record.title} for each in rows]
    write_texts(plan.runs, store)
    stored = [(folder / name).fetch() for name in (RESULTS, SUMMARY)]
    is_known = all(map(exists, stored)) and read_json_lines(stored[0]) == rows
    summary = read_json_lines(stored[1]) if is_known else summarise(plan, rows, store)
    summary = [each | {"job": record.title} for each in summary]
    dropped = dropped_rows(plan.domains, plan.steps, store)
    for name, written in ((DROPPED, dropped), (SUMMARY, summary), (RESULTS, rows)):
        for file in (folder / name, store.output / name):
            write_json_lines(file.local, written)
            file.upload()
    record_needs(folder, (step.name for step in plan.steps))
    record.finished = record.finished or now()
    record.systems = [each for run in plan.runs for each in systems_of(run, store)]
    Manifest.change(store.output, lambda manifest: manifest.put(record))
    return rows, summary


def _explain(record: JobRecord, jobs: list[JobRecord]) -> None:
    """Say how a job differs from the last of its name, or else from the last of all."""
    earlier = [each for each in jobs if each.settings or each.finished]
    earlier = [each for each in earlier if each.name == record.name] or earlier
    if earlier and (found := list(changes(earlier[-1], record))):
        more = [f"and {len(found) - MOST_CHANGES} more"] * (len(found) > MOST_CHANGES)
        listed = "; ".join(found[:MOST_CHANGES] + more)
        log.warning("There is work to do that %s did not cover: %s.", earlier[-1].title, listed)
