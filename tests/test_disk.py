"""The space that a job will take, and giving it back."""

import pytest

import in_process
from adaptmt.errors import AdaptmtError
from adaptmt.storage.files import write_lines
from adaptmt.sweeps.design import Design
from adaptmt.workflow.artifacts import ArtifactStore
from shell import ROOT, command


@pytest.fixture
def job(model_folder, output, without_ray):
    settings = [f"model={model_folder('marian')}", "methods=[finetune]", "domains=[recipes]"]
    return ["run", ROOT / "jobs/scd.yaml", *in_process.QUICK, *settings, f"output={output!s}"]


def stored(output, pattern="*"):
    """Below `steps`, without the leases."""
    root = output / "steps"
    files = (each.relative_to(root.path) for each in root.sizes())
    return {each for each in files if each.parts[0] != ".jobs" and each.match(pattern)}


def put(file, text):
    write_lines(file.local, [text])
    file.upload()


def test_the_estimate_knows_the_size_of_every_family(family, model_folder, tmp_path):
    plan = in_process.plan(f"model={model_folder(family)}", f"output={tmp_path}")
    stage = next(step for step in plan.steps if step.kind == "stage")
    actual = sum(each.stat().st_size for each in model_folder(family).glob("*.*"))
    assert plan.footprint.of(stage) == pytest.approx(actual, rel=0.25)


def test_the_estimate_is_near_what_a_job_then_stores(model_folder, tmp_path):
    job = [f"model={model_folder('flan-t5')}", "methods=[scd-plus,ewc,parallel-knn]"]
    done = in_process.run(*job, "domains=[recipes,football]", f"output={tmp_path}")
    for kinds in (["stage"], ["keys"], ["importance"], [""]):
        steps = [step for step in done.plan.steps if step.kind.startswith(*kinds)]
        actual = sum(sum(done.store.location(step).sizes().values()) for step in steps)
        assert sum(map(done.plan.footprint.of, steps)) == pytest.approx(actual, rel=0.25)


def test_a_sweeps_dry_run_counts_a_model_for_each_trial(model_folder, tmp_path):
    job = [f"model={model_folder('t5')}", f"output={tmp_path}", "domains=[recipes,football]"]
    space = ROOT / "tune_spaces/alpha_beta.yaml"
    design = Design(
        ROOT / "jobs/scd.yaml", space, [*(x for x in in_process.QUICK if "beta" not in x), *job]
    )
    model = sum(each.stat().st_size for each in model_folder("t5").glob("*.*"))
    assert design.bytes_needed(ArtifactStore(design.job.output)) == pytest.approx(
        (25 + 2) * model, rel=0.25
    )


def test_prune_keeps_what_any_job_needs_and_with_latest_the_last(job, output, monkeypatch):
    def prune(*options):
        return command("prune", str(output), *options)

    def interrupt(*_):
        raise ZeroDivisionError

    command(*job, "train.checkpoint_minutes=1e-9")
    assert not stored(output, "checkpoint.pt")
    command(*job, "seed=1")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("adaptmt.models.model.Model.save", interrupt)
        command(*job, "seed=2", "train.checkpoint_minutes=1e-9")
    put(output / "steps/my notes", "")
    needed = stored(output)
    assert len(stored(output, "model.safetensors")) == 2 and stored(output, "checkpoint.pt")

    committed = output / "steps" / min(stored(output, "losses.jsonl") & _committed(output)).parent
    for stray in (output / f"steps/stage-{20 * '0'}/model/a", committed / "scratch/checkpoint.pt"):
        put(stray, "x" * 999)
    assert "--delete would free 2.0 kB" in prune() and len(stored(output) - needed) == 2
    assert "Deleted 2.0 kB" in prune("--delete") and stored(output) == needed

    with ArtifactStore(output).leases, pytest.raises(AdaptmtError, match="is in use by process"):
        prune("--latest", "--delete")
    prune("--latest", "--delete")
    assert len(stored(output, "model.safetensors")) == 1 and not stored(output, "checkpoint.pt")
    monkeypatch.setattr(in_process.Executor, "run_task", interrupt)
    command(*job, "seed=1")


def test_prune_finds_a_draft_wherever_a_kill_can_leave_one(model_folder, tmp_path):
    done = in_process.run(f"model={model_folder('t5')}", "methods=[base]", f"output={tmp_path}")
    before, (job,) = set(tmp_path.rglob("*")), tmp_path.glob("jobs/*")
    drafts = [".mlflow.db.0123abcd.draft-journal", ".report-tables.0123abcd.draft/methods.csv"]
    folders = [job, "texts", "steps/.jobs", (tmp_path / done.rows[0]["hypotheses"]).parent]
    for each in (*drafts, *(f"{folder}/.file.0123abcd.draft" for folder in folders)):
        (tmp_path / each).parent.mkdir(exist_ok=True)
        (tmp_path / each).write_text("half")
    command("prune", tmp_path, "--delete")
    assert set(tmp_path.rglob("*")) == before


def _committed(output):
    return {each.with_name("losses.jsonl") for each in stored(output, "manifest.json")}


def test_prune_touches_nothing_that_it_has_no_record_of(job, output, tmp_path):
    (tmp_path / "mine/steps").mkdir(parents=True)
    with pytest.raises(AdaptmtError, match="is no output of a job"):
        command("prune", tmp_path / "mine", "--delete")
    command(*job, "methods=[base]")
    (output / "jobs").remove()
    with pytest.raises(AdaptmtError, match="Run each job that you want to keep once more"):
        command("prune", str(output), "--delete")
    command(*job, "methods=[base]")
    assert "Nothing to prune" in command("prune", str(output))
