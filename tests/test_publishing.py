"""From results to a paper: more metrics, comparing outputs, pandas and LaTeX."""

import re
import shutil
from statistics import fmean

import pytest
import sacrebleu
from mlflow import MlflowClient

import in_process
import shell
from adaptmt.report.page import write_report
from adaptmt.tracking.mirror import Mirror
from shell import ROOT, command
from small_sample import SAMPLE

DOMAINS = {"\u201eKüche\u201c": "recipes", "50%_off": "football"}


@pytest.fixture(scope="module")
def settings(model_folder, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for name, original in DOMAINS.items():
        (SAMPLE / original).copy(data / name)
    return [f"model={model_folder('t5')}", f"data={data}", "methods=[finetune,base,scd]"]


@pytest.fixture(scope="module")
def job(settings, tmp_path_factory):
    more = "seeds=[0,1]", "eval.metrics=[ter,chrf++,tags,numbers]", "eval.baseline=base"
    done = in_process.run(*settings, *more, f"output={tmp_path_factory.mktemp('first')}")
    write_report(done.store.output)
    return done


def final(job, method, measure="bleu"):
    wanted = method, measure, None
    return next(x for x in job.summary if (x["method"], x["measure"], x["domain"]) == wanted)


def test_further_metrics_are_sacrebleus_and_reach_the_summary_and_mlflow(job):
    for row in job.rows:
        ours, theirs = (
            (job.output / row[x]).read_text("utf-8") for x in ("hypotheses", "references")
        )
        texts = ours.splitlines(), [theirs.splitlines()]
        assert row["ter"] == sacrebleu.corpus_ter(*texts).score
        assert row["chrf++"] == sacrebleu.corpus_chrf(*texts, word_order=2).score
        assert row["numbers_share"] == 100 - 25 * row["unmatched_number_lines"]
    finals = [x["ter"] for x in job.rows if x["method"] == "scd" and x["kept"]]
    assert final(job, "scd", "ter")["mean"] == pytest.approx(fmean(finals))
    Mirror("job", job.plan, job.store).update("FINISHED", job.summary)
    runs = MlflowClient(f"sqlite:///{job.output}/mlflow.db").search_runs(
        ["1"], "params.method='scd'"
    )
    for name, measure in (("mean_chrfpp", "chrf++"), ("final_bleu", "bleu")):
        logged = fmean(each.data.metrics[f"test/{name}"] for each in runs)
        assert logged == pytest.approx(final(job, "scd", measure)["mean"])


def test_the_report_states_the_summarys_means_and_p_values(job):
    page, latex = (
        (job.output / each).read_text("utf-8")
        for each in ("report.html", "report-tables/methods.tex")
    )
    for method in ("finetune", "scd"):
        row = final(job, method)
        assert re.search(
            rf"{method} is .* base on 8 test lines \(p at most {row['p_value']:.3f}", page
        )
        assert re.search(rf"(?m)^{method} & .*{row['mean']:.1f}.*pm\${row['spread']:.1f}", latex)
    assert re.findall(r"(?m)^(\w+) &", latex) == ["method", "finetune", "base", "scd"]
    assert r"\textbf" in latex and "tok:13a" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_every_table_compiles_and_fits_the_page(job, packages, tmp_path):
    tables = "\n".join(each.read_text("utf-8") for each in job.output.glob("report-tables/*.tex"))
    start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{tables}\\end{{document}}", "utf-8")
    done = shell.call("pdflatex", "-halt-on-error", "paper.tex", cwd=tmp_path, errors="replace")
    assert "after stage" in tables and "Overfull" not in done.stdout


def test_the_docs_pivot_table_keeps_orders_and_means(job):
    code = re.search(
        r"(?s)```python\n(import pandas.*?)```", (ROOT / "docs/reports.md").read_text()
    )
    exec(code[1].replace('"runs/a", "runs/b"', f'"{job.output}",'), scope := {})
    row = final(job, "scd")
    assert scope["table"].loc[(row["job"], "scd", " > ".join(row["order"])), "mean"] == row["mean"]


def test_two_outputs_are_compared_by_settings_and_by_a_paired_test(job, settings, tmp_path):
    other = in_process.run(
        *settings, "methods=[base,finetune]", "train.steps=1", f"output={tmp_path}"
    )
    printed = command("report", job.output, tmp_path)
    assert re.search(r"train\.steps +4 +1", printed) and "scd.alpha" not in printed
    assert re.search(r"base +base +2 .* 1\.000", printed)
    means = (f"{final(each, 'finetune')['mean']:.1f}" for each in (job, other))
    assert re.search(rf"finetune .* finetune .* 2 +{' +'.join(means)} ", printed)
