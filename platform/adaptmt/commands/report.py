"""`adaptmt report`."""

from pathlib import Path

from adaptmt.experiments.store import RESULTS
from adaptmt.report.page import TABLES, write_report
from adaptmt.tracking.runs import Runs


def report(output: Path) -> None:
    page, runs = write_report(output), Runs(output)
    print(f"Report: {page}\nTables: {output / TABLES}")
    if (output / RESULTS).exists():
        with runs.best_effort():
            if runs.attach(page):
                print("It is attached to the run in MLflow.")
            else:
                print("MLflow has no run to attach it to. Running the job again makes one.")
