"""`adaptmt report`."""

from adaptmt.report.page import REPORT, TABLES, write_report
from adaptmt.runs.records import RESULTS
from adaptmt.storage.location import Location
from adaptmt.storage.paths import exists
from adaptmt.tracking.runs import MlflowRuns


def report(output: Location, job: str | None) -> None:
    write_report(output, job)
    print(f"Report: {output.local / REPORT}\nTables: {output.local / TABLES}")
    if output.is_remote:
        print(f"Both are in {output} too.")
    if not job and exists((output / RESULTS).fetch()):
        with (runs := MlflowRuns(output)).best_effort():
            if runs.attach(output.local / REPORT):
                print("It is attached to the run in MLflow.")
            else:
                print("MLflow has no run to attach it to. Running the job again makes one.")
