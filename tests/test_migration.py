"""An output of format 1, with its datastores of format 2, an export and a sweep.

Commit 456fdde wrote the archives, in /fixture, with a tiny T5 and the bundled sample. It ran `base`
and `parallel-knn`, then `scd-plus` with `eval.stages=last`, and exported the latter. The sweep
tried two learning rates of `finetune`.
"""

import importlib
import json
import tarfile

import pandas
import pytest

import adaptmt
import in_process
from adaptmt.runs.manifest import Manifest
from adaptmt.storage.location import Location
from adaptmt.tracking import views
from adaptmt.tracking.runs import MlflowRuns
from shell import ROOT, command


@pytest.fixture
def old(tmp_path):
    for name in ("format_1", "sweep_1"):
        with tarfile.open(ROOT / f"tests/{name}.tar.zst") as archive:
            archive.extractall(tmp_path)
    for path in tmp_path.rglob("results.jsonl"):  # they name the pretrained model by its path
        path.write_text(path.read_text().replace("/fixture", str(tmp_path)))
    return tmp_path / "output"


def rows_in(output):
    files = output.glob("jobs/*/results.jsonl")
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def lines(output, row, column):
    return (output / row[column]).read_text("utf-8").splitlines()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_every_system_is_listed_and_translates_as_it_was_scored(old):
    before, listed = contents(old), " ".join(command("list", old).split())
    assert listed.index("scd-plus recipes,football 0 1,2 2") < listed.index("parallel-knn recipes")
    for row in rows_in(old):
        loaded = adaptmt.load(old, method=row["method"], order=row["order"])
        found = loaded.translate(lines(old, row, "sources"))
        # Retrieval has more guards than it had, so only its datastore must be the same.
        assert row["datastore"] or found == lines(old, row, "hypotheses")
        assert loaded.package.datastores == tuple(old / x for x in [row["datastore"]] if x)
    assert adaptmt.load(old, stage=1).package.origin == "scd-plus on recipes"
    assert contents(old) == before


def test_it_is_reported_and_exported_and_its_export_still_opens(old, tmp_path):
    command("report", old)
    page = (old / "report.html").read_text("utf-8")
    assert "scd-plus scores" in page and "leads" in page.partition("In the earlier job")[2]
    command("export", old, "--out", tmp_path / "again")
    first, again = (adaptmt.load(tmp_path / name) for name in ("export", "again"))
    assert first.translate(["Add the salt."]) == again.translate(["Add the salt."])


def test_the_loader_that_its_mlflow_models_name_still_loads_an_export(old, tmp_path):
    served = importlib.import_module("adaptmt.tracking.serving")._load_pyfunc(tmp_path / "export")
    expected = adaptmt.load(old).translate(["Add the salt."])
    assert served.predict(pandas.DataFrame(["Add the salt."])) == expected


def test_it_is_continued_from_its_own_buffers(old, tmp_path):
    job = [f"model={tmp_path}/model", "methods=[scd-plus]", f"output={tmp_path}/later"]
    done = in_process.run(*job, f"continues={old}")
    (row, *_), ours = (x for x in rows_in(old) if x["memories"]), done.rows[-1]
    assert ours["order"] == ["recipes", "football", "tenancy"]
    for name, buffer in row["memories"].items():
        copy = done.output / ours["memories"][name]["path"]
        assert copy.read_bytes() == (old / buffer["path"]).read_bytes()


def test_a_new_job_stores_the_manifest_and_pruning_keeps_the_old_jobs(old, tmp_path, caplog):
    before, migrated = contents(old / "steps"), Manifest.open(Location(old)).jobs
    in_process.run(f"model={tmp_path}/model", "methods=[base]", f"output={old}")
    assert "it is from an earlier release" in caplog.text
    command("prune", old, "--delete")
    assert Manifest(**json.loads((old / "manifest.json").read_bytes())).jobs[:2] == migrated
    assert before.items() <= contents(old / "steps").items()


def test_a_sweep_is_reported_shown_and_pruned_and_its_best_job_runs(old, monkeypatch, without_ray):
    monkeypatch.chdir(old.parent)
    sweep = old.with_name("sweep")
    command("report", sweep)
    assert "chose learning_rate=0.003, with 1.3 BLEU" in (sweep / "report.html").read_text("utf-8")
    runs = MlflowRuns(Location(sweep))
    assert [views.publish(runs, each).runs for each in runs.parents()] == [3]
    command("prune", sweep, "--delete")
    (row,) = rows_in(sweep)
    found = adaptmt.load(sweep).translate(lines(sweep, row, "sources"))
    assert found == lines(sweep, row, "hypotheses")
    assert "At the end, on test" in command("run", sweep / "best.yaml")


def test_results_without_a_folder_in_jobs_are_a_job_too(old):
    Location(old / "jobs").remove()
    assert adaptmt.load(old).package.origin == "scd-plus on recipes, football"
    with pytest.raises(adaptmt.AdaptmtError, match="does not say which steps"):
        command("prune", old, "--delete")
