"""`adaptmt report`."""

from adaptmt.cli.console import print_table
from adaptmt.report.comparing import Comparison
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


def compare(first: Location, second: Location, job: str | None) -> None:
    comparison, names = Comparison(first, second, job), [str(first), str(second)]
    if settings := [[key, str(x), str(y)] for key, x, y in comparison.settings()]:
        print_table("What differs", ["", *names], [], settings)
    else:
        print("Their settings, data and software are the same.")
    rows = [
        [
            *(f"{each.method} {each.title}".strip() for each in (x.first, x.second)),
            str(x.domains),
            *(f"{each:.1f}" for each in x.scores),
            f"{x.scores[1] - x.scores[0]:+z.1f}",
            f"{x.p_value:.3f}",
        ]
        for x in comparison.differences()
    ]
    if rows:
        print_table("Mean BLEU", names, ["domains", "first", "second", "gain", "p"], rows)
    else:
        print("They were scored on no common references, so there is nothing to test.")
