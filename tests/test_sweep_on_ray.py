"""A sweep through the command line on two CPUs: interrupted, continued, and looked at."""

import json
import re
import signal
from collections import Counter
from types import SimpleNamespace

import pytest
from mlflow import MlflowClient

import browser
import in_process
import shell
from adaptmt.runs.job_file import load_job
from shell import ADAPTMT, ROOT, adaptmt, results_of

# The last alpha makes the loss infinite, so that trial fails in a training worker.
pytestmark = pytest.mark.slow
SPACE = ["--space", ROOT / "tune_spaces/alpha_beta.yaml", "scd.alpha=[1,9,1e39]", "scd.beta=0"]


def manifests(output):
    return {path: path.stat().st_mtime_ns for path in output.glob("steps/*/manifest.json")}


@pytest.fixture(scope="module")
def sweep(model_folder, tmp_path_factory):
    output = tmp_path_factory.mktemp("sweep") / "out"
    job = [f"model={model_folder('flan-t5')}", f"output={output}", "domains=[recipes,football]"]
    command = ["sweep", ROOT / "jobs/scd.yaml", *in_process.QUICK, *SPACE, *job, "sweep.rungs=0"]
    command += ["resources.workers=2", "methods=[base,scd]", "decode.max_length_ratio=1"]
    with shell.background(*ADAPTMT, *command, log=output.with_name("log")) as process:
        shell.wait_for(lambda: manifests(output) or process.poll() is not None)
        family = shell.family_of(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert shell.survivors(family) == []
    before = manifests(output)
    done = adaptmt(*command)
    (record,) = (json.loads(path.read_bytes()) for path in output.glob("sweeps/*/sweep.json"))
    return SimpleNamespace(
        command=command, output=output, before=before, done=done, trials=record["trials"]
    )


def test_it_continues_after_ctrl_c_and_outlives_a_failed_trial(sweep):
    assert sweep.before and sweep.before.items() <= manifests(sweep.output).items()
    assert [each["status"] for each in sweep.trials] == ["finished", "finished", "failed"]
    assert re.search(r"alpha=1e\+39 -> failed: scd .*: the loss is not finite", sweep.done.stderr)
    kinds = Counter(path.parent.name.partition("-")[0] for path in manifests(sweep.output))
    # The winner learns from all of dev again. A teacher has its examples, and its cache.
    assert (kinds["stage"], kinds["teacher"]) == (1 + 2 + 1, 2 + 2)
    assert [each.name[:10] for each in sweep.output.glob("jobs/*")] == ["alpha_beta"]


def test_the_winner_and_its_baseline_alone_are_scored_on_test_and_best_yaml_runs_as_it_is(
    sweep, monkeypatch
):
    best = max(sweep.trials[:2], key=lambda each: each["objective"])
    assert load_job(sweep.output / "best.yaml").scd.alpha == best["settings"]["scd.alpha"]
    labels = [json.loads(path.read_bytes())["label"] for path in manifests(sweep.output)]
    rows = results_of(sweep.output)
    assert {(row["method"], row["split"]) for row in rows} == {("base", "test"), ("scd", "test")}
    assert not load_job(sweep.output / "best.yaml").eval.halve_dev
    assert sum(" test" in each for each in labels) == 2 * len(rows)  # a translation and a score
    monkeypatch.delattr("adaptmt.executors.cluster.connect")
    shell.command("run", sweep.output / "best.yaml")
    assert results_of(sweep.output) == rows


def test_mlflow_has_each_trial_once(sweep):
    client = MlflowClient(f"sqlite:///{sweep.output}/mlflow.db")
    (parent,) = client.search_runs(["1"], "run_name = 'sweep alpha_beta'")
    runs = client.search_runs(["1"], f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'")
    found = [(x.info.run_name, x.info.status, x.data.metrics.get("trial/objective")) for x in runs]
    assert sorted(found) == [
        ("base", "FINISHED", None),
        ("trial 1: alpha=1", "FINISHED", sweep.trials[0]["objective"]),
        ("trial 2: alpha=9", "FINISHED", sweep.trials[1]["objective"]),
        ("trial 3: alpha=1e+39", "FAILED", None),
        ("winner: scd recipes > football", "FINISHED", None),
    ]
    assert parent.info.status == "FINISHED"


@browser.needs_chromium
def test_its_view_has_parallel_coordinates_and_its_report_old_against_new(sweep, tmp_path):
    shell.command("report", sweep.output)
    url = (sweep.output / "report.html").as_uri()
    with browser.opened(url, url) as page:
        chart = page.locator("figure", has_text="Old against new, across scd.alpha")
        chart.locator(".point").nth(1).wait_for()
        assert sorted(chart.locator(".textpoint").all_text_contents()) == ["1", "9"]
        assert page.problems == []
    with browser.dashboard(sweep.output, tmp_path / "log", "sweep alpha_beta") as (page, _):
        axes = page.locator(".parcoords .dimension")
        axes.nth(1).wait_for(state="attached")
        assert axes.locator(".label").all_text_contents() == ["scd.alpha", "trial/objective"]
