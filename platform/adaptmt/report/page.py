"""Putting the sections on one page, which needs no other file and no network."""

import base64
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from adaptmt.errors import require
from adaptmt.experiments.store import RESULTS
from adaptmt.report import methods, orders, sentences, stages, sweeps
from adaptmt.report.results import Results
from adaptmt.storage.files import atomic, remove, write_lines
from adaptmt.sweeps.trials import records_in

REPORT, TABLES = "report.html", "report-tables"


def write_report(output: Path) -> Path:
    results, records = Results(output), records_in(output)
    require(
        bool(results.rows or records),
        f"{output} holds no {RESULTS} and no sweep: run a job into it first, or let it finish.",
    )
    found = [
        *(sweeps.section(each, f"sweep-{each.folder(output).name}") for each in records),
        methods.section(results),
        orders.section(results),
        stages.heat_maps(results),
        stages.forgetting(results),
        stages.rounds(results),
        sentences.section(results),
        stages.every_score(results),
    ]
    sections = list(filter(None, found))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    page = template.render(
        name=output.resolve().name,
        sections=sections,
        signatures=dict.fromkeys(row["signature"] for row in results.rows),
        plotly=get_plotlyjs(),
    )
    with atomic(output / TABLES) as draft:
        draft.mkdir()
        for table in filter(None, (each.table for each in sections)):
            for name, content in table.files.items():
                (draft / name).write_bytes(content)
        remove(output / TABLES)
    write_lines(output / REPORT, [page])
    return output / REPORT
