"""MLflow beside the terminal and the report, with several seeds and with many runs."""

import csv
from statistics import fmean

import pytest

import browser
import in_process
from outputs import tracked
from shell import ROOT, command

pytestmark = pytest.mark.usefixtures("without_ray")


def run(*keys):
    return command("run", ROOT / "jobs/scd.yaml", *in_process.QUICK, *keys)


def test_the_terminal_the_report_and_mlflow_give_the_same_mean_and_p(model_folder, tmp_path):
    keys = ["methods=[finetune,l2]", "l2.weight=9", "decode.max_length_ratio=1", "seeds=[0,1]"]
    keys += ["domains=[recipes,football]", "eval.stages=last", "eval.limit=15"]
    printed = run(*keys, f"model={model_folder('t5')}", f"output={tmp_path}")
    command("report", tmp_path)

    seeds = [x for x in tracked(tmp_path / "mlflow.db").values() if x.params.get("method") == "l2"]
    mean = fmean(each.metrics["test/final_bleu"][0][1] for each in seeds)
    (p_value,) = {each.metrics["test/p_value"][0][1] for each in seeds}
    assert len(seeds) == 2 and mean > 0.1 and p_value < 1

    lines = printed.partition("At the end")[2].splitlines()
    cells = next(each.split() for each in lines if each.lstrip().startswith("l2"))
    assert (cells[4], cells[-1]) == (f"{mean:.1f}", f"{p_value:.3f}")
    table = (tmp_path / "report-tables/methods.csv").read_text("utf-8-sig").splitlines()
    (row,) = (each for each in csv.DictReader(table) if each["method"] == "l2")
    assert [float(row["mean BLEU"]), float(row["p"])] == pytest.approx([mean, p_value], rel=1e-5)
    assert f"(p at most {p_value:.3f})" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
@browser.needs_chromium
def test_the_view_of_more_than_100_runs_draws_the_best_and_says_so(model_folder, tmp_path):
    keys = ["methods=[base]", "variants.wider={method: base, decode.beam: 2}", "domains=[recipes]"]
    output, log = tmp_path / "output", tmp_path / "log"
    run(*keys, f"seeds={[*range(52)]}", f"model={model_folder('t5')}", f"output={output}")
    runs = tracked(output / "mlflow.db").values()
    scores = [x.metrics["test/final_bleu"][0][1] for x in runs if "method" in x.params]
    with browser.dashboard(output, log, "scd") as (page, _):
        bars = page.locator(".js-plotly-plot").first
        bars.locator(".bars .point").nth(99).wait_for(state="attached")
        assert len(scores) == 104
        assert sorted(bars.evaluate("chart => chart.data[0].x")) == sorted(scores)[4:]
    assert "MLflow loads the best 100 runs" in log.read_text("utf-8")
