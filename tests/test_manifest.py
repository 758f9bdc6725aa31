"""What an output says about its jobs, and what it keeps the same between them."""

import csv
import hashlib
import os
from importlib.metadata import version

import huggingface_hub
import pytest

import adaptmt
import in_process
import shell
from adaptmt.runs.manifest import Manifest
from adaptmt.storage.location import Location
from shell import ROOT, command
from small_sample import SAMPLE


@pytest.fixture
def run(model_folder, without_ray, tmp_path):
    """Returns the manifest after the job."""

    def run(*overrides):
        usual = [f"model={model_folder('t5')}", "domains=[recipes]", f"output={tmp_path}/out"]
        command("run", ROOT / "jobs/scd.yaml", *in_process.QUICK, *usual, *overrides)
        return Manifest.open(Location(tmp_path / "out"))

    return run


def test_a_second_job_hides_nothing_of_the_first(run, tmp_path):
    output = tmp_path / "out"
    run("methods=[base,finetune]")
    first = adaptmt.load(output).package.model
    run("methods=[finetune]", "train.steps=2")
    older, newer, _ = run("methods=[adapter]").jobs

    def model(**choice):
        return adaptmt.load(output, **choice).package.model

    assert "stage-adapter" in model().name
    assert model(job=older.id) == first != model(method="finetune") == model(job=newer.id)
    listed = command("list", output)
    assert listed.index("adapter") < listed.index(newer.id) < listed.index(older.id)
    command("report", output)
    table = (output / f"report-tables/methods-{older.id}.csv").read_text("utf-8-sig")
    rows = {row["method"]: row for row in csv.DictReader(table.splitlines())}
    summary = (older.folder(Location(output)) / "summary.jsonl").path.read_text()
    assert set(rows) == {"base", "finetune"} and f'"p_value": {rows["base"]["p"][:5]}' in summary
    older.folder(Location(output)).remove()
    with pytest.raises(
        adaptmt.AdaptmtError, match=r"has no --method base\. It has: adapter; finetune"
    ):
        model(method="base")


def test_a_jobs_record_repeats_it_from_any_folder(run, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SAMPLE.copy(tmp_path / "data")
    model_folder("t5").copy(tmp_path / "model")
    variant = "variants.strong={method: l2, l2.weight: 5}"
    places = ["model=model", "data=data", "output=out", "domains=[recipes,football]"]
    (job,) = run(*places, "methods=[finetune]", variant, "train.steps=1").jobs
    train = tmp_path / "data/recipes/train.de"
    assert job.data[str(train)] == hashlib.sha256(train.read_bytes()).hexdigest()
    assert (job.software["adaptmt"], job.software["torch"]) == (
        version("adaptmt"),
        version("torch"),
    )
    assert job.hardware and job.resolved and f"Data: {train}" in command("list", "out")
    rows = shell.results_of(tmp_path / "out")
    monkeypatch.chdir(tmp_path / "data")
    monkeypatch.delattr(in_process.Executor, "submit")
    command("run", tmp_path / "out/jobs" / job.id / "job.yaml")
    assert Manifest.open(Location(tmp_path / "out")).jobs == [job]
    assert shell.results_of(tmp_path / "out") == rows


def test_a_damaged_manifest_is_named_and_can_be_made_again(run, tmp_path):
    (job,) = run("methods=[base,finetune]", "domains=[recipes,football]", "eval.stages=last").jobs
    (file := tmp_path / "out/manifest.json").write_text("[")
    with pytest.raises(adaptmt.AdaptmtError, match=f"{file} is damaged.* Move it away"):
        command("list", file.parent)
    file.unlink()
    (again,) = Manifest.open(Location(file.parent)).jobs
    assert [(x.model, x.stage) for x in again.systems] == [(x.model, x.stage) for x in job.systems]


def test_a_rerun_that_must_redo_work_says_what_changed(run, tmp_path, caplog):
    data = SAMPLE.copy(tmp_path / "data")
    job = [f"data={data}", "methods=[finetune]"]
    run(*job)
    run(*job, "resources.workers=1", "eval.stages=last")
    assert "did not cover" not in caplog.text
    (file := data / "recipes/train.de").write_text(file.read_text().replace("Salz", "Zucker"))
    run(*job, "train.steps=3")
    assert f"train.steps was 4, and is 3; {file} has changed." in caplog.text


def test_an_output_keeps_its_models_revision_and_a_name_can_pin_one(
    run, model_folder, tmp_path, monkeypatch
):
    def download(name, revision, allow_patterns):
        if not (folder := tmp_path / (revision or commits[-1])).exists():
            os.symlink(model_folder("t5"), folder)  # noqa: PTH211
        return folder

    commits, job = ["first"], ["model=lab/t5", "methods=[base]"]
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    before = run(*job)
    commits.append("second")
    assert run(*job) == before and before.jobs[0].settings["model"] == "lab/t5@first"
    assert run(*job, "model=lab/t5@second").jobs[-1].models == {"lab/t5": "second"}
    assert adaptmt.load(tmp_path / "out", job=before.jobs[0].id).package.model.revision == "first"


def test_auto_stays_what_it_was_for_as_long_as_the_workers_have_it(run, monkeypatch, caplog):
    def resolved(seed, *workers):
        hardware = [{"device": "some", "precisions": each.split()} for each in workers]
        monkeypatch.setattr(in_process.Executor, "hardware", lambda _: hardware)
        return [*run("methods=[finetune]", "train.steps=1", f"seed={seed}").resolved.values()]

    assert resolved(0, "int8 bf16 fp32", "int8 fp32") == ["int8", "fp32"]
    assert resolved(1, "int8 bf16 fp32") == ["int8", "fp32"] and "goes on in" not in caplog.text
    assert resolved(2, "bf16 fp32") == ["bf16", "fp32"]
    assert "have no int8, so decoding goes on in bf16" in caplog.text
