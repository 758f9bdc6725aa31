"""`adaptmt report`."""

from pathlib import Path

from adaptmt.experiments.store import RESULTS, SUMMARY
from adaptmt.report.page import TABLES, write_report
from adaptmt.storage.access import fetched, send
from adaptmt.storage.files import read_json_lines
from adaptmt.storage.folder import within
from adaptmt.storage.paths import exists
from adaptmt.storage.places import copies_above, located, shown
from adaptmt.tracking.runs import Runs


def report(output: Path) -> None:
    output = located(output)
    results = fetched(output / RESULTS)
    rows = read_json_lines(results) if exists(results) else []
    texts = (row[x] for row in rows for x in ("hypotheses", "sources", "references") if x in row)
    fetched(output, within(output / each for each in (SUMMARY, *texts)))
    page, runs = write_report(output), Runs(output)
    send(output / TABLES, page)
    print(f"Report: {page}\nTables: {output / TABLES}")
    if copies_above(output):
        print(f"Both are in {shown(output)} too.")
    if exists(results):
        with runs.best_effort():
            if runs.attach(page):
                print("It is attached to the run in MLflow.")
            else:
                print("MLflow has no run to attach it to. Running the job again makes one.")
