"""Putting the sections on one page, which needs no other file and no network."""

import base64
from dataclasses import replace
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from adaptmt.errors import require
from adaptmt.report import methods, orders, sentences, stages, sweeps
from adaptmt.report.job_scores import JobScores
from adaptmt.report.section import Section
from adaptmt.report.tables import Cell, Table
from adaptmt.runs.manifest import Manifest
from adaptmt.runs.records import JobRecord
from adaptmt.storage.files import atomic, remove, write_lines
from adaptmt.storage.location import Location
from adaptmt.sweeps.trials import records_in

REPORT, TABLES = "report.html", "report-tables"
MOST_JOBS = 5  # that are shown in full


def write_report(output: Location, only_job: str | None = None) -> None:
    manifest, records = Manifest.open(output), records_in(output)
    jobs = manifest.named(only_job, output) if only_job else manifest.finished
    require(
        bool(jobs or records),
        f"{output} holds no finished job and no sweep: run a job into it first, or let it finish.",
    )
    sections = [sweeps.section(x, f"sweep-{x.folder(output).path.name}") for x in records]
    sections += [_jobs(jobs)] if jobs[1:] else []
    signatures: dict[str, None] = {}
    for job in jobs[:MOST_JOBS]:
        scores = JobScores(job, output)
        signatures |= dict.fromkeys(row["signature"] for row in scores.rows)
        sections += [x if job is jobs[0] else _labelled(x, job) for x in _sections_of(scores)]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    name = output.resolve().path.name
    page = template.render(
        name=name, sections=sections, signatures=signatures, plotly=get_plotlyjs()
    )
    with atomic(output.local / TABLES) as draft:
        draft.mkdir()
        for table in filter(None, (each.table for each in sections)):
            for name, content in table.files.items():
                (draft / name).write_bytes(content)
        (output / TABLES).remove()
        remove(output.local / TABLES)
    write_lines(output.local / REPORT, [page])
    for name in (TABLES, REPORT):
        (output / name).upload()


def _sections_of(job: JobScores) -> list[Section]:
    found = [
        methods.section(job),
        orders.section(job),
        stages.heat_maps(job),
        stages.forgetting(job),
        stages.rounds(job),
        sentences.section(job),
        stages.every_score(job),
    ]
    return list(filter(None, found))


def _labelled(section: Section, job: JobRecord) -> Section:
    """Set a section of an earlier job apart from those of the newest."""
    table = section.table and replace(section.table, name=f"{section.table.name}-{job.title}")
    finding = section.finding and f"In the earlier job {job.title}: {section.finding}"
    return replace(
        section,
        title=f"{section.title} ({job.title})",
        finding=finding,
        table=table,
        more_findings=[],
    )


def _jobs(jobs: list[JobRecord]) -> Section:
    rows: list[list[Cell]] = [
        [x.title, x.finished or "", ", ".join(dict.fromkeys(each.method for each in x.systems))]
        for x in jobs
    ]
    text = "Sections that name no job are those of the newest, which is the first. "
    text += f"The page has up to {MOST_JOBS} jobs in full, and --job gives any other."
    return Section("Jobs", text, table=Table("jobs", ["job", "finished", "methods"], rows))
