"""The demo from an installed wheel on a real local Ray, with kills on the way."""

import ipaddress
import json
import sys
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import sacrebleu

import environments
import in_process
import outputs
import shell
from adaptmt.cli.console import noise_to
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore
from outputs import tracked
from shell import ROOT, command, results_of
from small_sample import SAMPLE

DATA_TASK, TRAIN_WORKER = "ray::MapBatches", "ray::RayTrainWorker"
STEPS = 30
SETTINGS = [
    *in_process.QUICK,
    "methods=[base,scd,iter-knn]",
    "domains=[recipes,football]",
    f"train.steps={STEPS}",
    "train.learning_rate=1e-3",
    "train.batches_per_step=3",  # two workers get unequal shares
    "train.checkpoint_minutes=1e-9",
    "decode={beam: 4, max_length_ratio: 1.5}",
    "knn={rounds: 1, data: half}",
    "eval.limit=8",
]


@pytest.fixture(scope="module")
def job(model_folder, tmp_path_factory):
    """A task of Ray Data, a Train worker and the driver are killed, each during a step."""
    model, home = model_folder("flan-t5"), tmp_path_factory.mktemp("job")
    output, log, hosts = home / "my output", home / "log", set()
    settings = [f"model={model}", f"reverse_model={model}", *SETTINGS]
    python, environment = environments.with_our_wheel(home / "venv")
    demo = [python.with_name("adaptmt"), "demo", *settings, f"output={output}"]
    options = {"env": environment, "cwd": home}

    def checkpoints(method="finetune"):
        return set(output.glob(f"steps/stage-{method}-*/scratch/checkpoint.pt"))

    with shell.background(*demo, "resources.workers=2", log=log, **options) as driver:

        def once(condition):
            shell.wait_for(lambda: condition() or driver.poll() is not None, pause=0.2)
            assert driver.poll() is None, log.read_text()

        def kill_beside(title, victim=None):
            """Those workers stand still meanwhile, so that their step cannot end first."""
            workers = shell.titled(driver, title)
            for each in workers:
                each.suspend()
            for each in shell.sockets_of(driver):
                hosts.update(address.ip for address in (each.laddr, each.raddr) if address)
            (victim or workers.pop()).kill()
            for each in workers:
                with suppress(psutil.NoSuchProcess):
                    each.resume()
            return workers

        once(lambda: shell.titled(driver, DATA_TASK) and checkpoints())
        kill_beside(DATA_TASK)
        kill_beside(TRAIN_WORKER)
        once(lambda: list(output.glob("steps/teacher-cache-*/manifest.json")))
        family = shell.family_of(driver)
        once(lambda: checkpoints("scd"))  # the last stage, which has both workers
        group = kill_beside(TRAIN_WORKER, driver)
        orphans = shell.survivors(group)
        shell.end(family)
    assert len(group) == 2 and checkpoints("scd") and not (output / "results.jsonl").exists()
    resumed = shell.call(*demo, "resources.workers=1", **options)
    return SimpleNamespace(
        command=["run", ROOT / "jobs/demo.yaml", *settings],
        output=output,
        rows=results_of(output),
        hosts=hosts,
        orphans=orphans,
        printed=log.read_text() + resumed.stderr + resumed.stdout,
        init=lambda: shell.call(python.with_name("adaptmt"), "init", **options).stdout,
    )


def last(rows, method):
    return [row for row in rows if row["method"] == method][-1]


def test_the_results_are_those_of_an_undisturbed_run(job, without_ray, tmp_path):
    command(*job.command, f"output={tmp_path}")
    assert outputs.differences(job.output, tmp_path) < 1e-4  # two workers round otherwise
    for path in job.output.glob("steps/*/**/*.safetensors"):
        step = job.output.joinpath(*path.relative_to(job.output).parts[:2])
        if not json.loads((step / "manifest.json").read_bytes())["label"].startswith("scd"):
            assert path.read_bytes() == (tmp_path / path.relative_to(job.output)).read_bytes()
    assert outputs.logged_steps(job.output / "mlflow.db") == outputs.logged_steps(
        tmp_path / "mlflow.db"
    )
    assert "A worker failed" in job.printed


def test_the_kills_leave_no_worker_and_no_file_behind(job):
    assert job.orphans == []
    assert "Nothing to prune" in command("prune", job.output)


def test_the_wheel_has_the_starter_files_and_init_replaces_none(job):
    own = job.output.with_name("jobs") / "scd.yaml"
    own.parent.mkdir()
    own.write_text("mine")
    assert "left 1 as they were" in job.init() and own.read_text() == "mine"
    for name in ("jobs/iter_knn.yaml", "jobs/paper/scd_table1.yaml", "tune_spaces/order.yaml"):
        assert (job.output.parent / name).read_bytes() == (ROOT / name).read_bytes()


def test_every_domain_is_scored_after_every_stage_as_sacrebleu_scores_it(job):
    expected = dict.fromkeys([("base", 0), ("scd", 1), ("scd", 2), ("iter-knn", 1)], 2)
    assert Counter((row["method"], row["stage"]) for row in job.rows) == expected
    for row in job.rows:
        hypotheses = (job.output / row["hypotheses"]).read_text("utf-8").splitlines()
        references = [(SAMPLE / row["domain"] / "test.de").read_text("utf-8").splitlines()[:8]]
        assert row["bleu"] == sacrebleu.corpus_bleu(hypotheses, references).score
        assert row["chrf"] == sacrebleu.corpus_chrf(hypotheses, references).score
        assert "tok:13a" in row["signature"]


def test_the_terminal_gets_a_table_and_the_log_gets_rays_noise(job):
    assert "BLEU on test" in job.printed and "recipes > football" in job.printed
    assert job.printed.rstrip().endswith(f"ui '{job.output}'")
    assert "pid=" not in job.printed and "INFO" not in job.printed
    assert "pid=" in (job.output / "logs" / "ray.log").read_text()


def test_a_local_job_uses_loopback_alone(job):
    assert job.hosts
    for host in job.hosts:
        assert ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def test_mlflow_mirrors_the_results(job):
    runs = tracked(job.output / "mlflow.db")
    parent, scd = runs.pop("demo"), runs["scd recipes > football"]
    assert len(runs) == 4
    assert {(run.tags["mlflow.parentRunId"], run.status) for run in runs.values()} == {
        (parent.id, "FINISHED")
    }
    assert (scd.params["method"], scd.params["scd.alpha"]) == ("scd", "0.5")
    assert [step for step, _ in scd.metrics["loss/cross_entropy"]] == [*range(1, 2 * STEPS + 1)]
    assert len(scd.metrics["loss/distillation"]) == len(scd.metrics["loss/contrastive"]) == STEPS
    summary = map(json.loads, (job.output / "summary.jsonl").read_bytes().splitlines())
    forgetting = {row["method"]: row["mean"] for row in summary if row["measure"] == "forgetting"}
    assert scd.metrics["test/forgetting"] == [(2, forgetting["scd"])]
    assert len(runs["iter-knn recipes"].metrics["knn/lambda"]) == 1
    for row in job.rows:
        run = runs[f"{row['method']} {' > '.join(row['order'])}".strip()]
        for metric in ("bleu", "chrf"):
            assert (row["stage"], row[metric]) in run.metrics[f"test/{metric}/{row['domain']}"]
        assert run.tags["sacrebleu.bleu"] == row["signature"]
        logged = run.artifacts / f"hypotheses/stage-{row['stage']}/{row['domain']}.test.txt"
        assert logged.read_bytes() == (job.output / row["hypotheses"]).read_bytes()


def test_a_rerun_does_no_work_and_adds_nothing_to_mlflow(job, monkeypatch):
    before = tracked(job.output / "mlflow.db")
    monkeypatch.delattr("adaptmt.executors.cluster.connect")
    command(*job.command, f"output={job.output}")
    assert (tracked(job.output / "mlflow.db"), results_of(job.output)) == (before, job.rows)


def test_a_dry_run_counts_steps_and_writes_nothing(job, tmp_path):
    def stages(*overrides):
        lines = command(*job.command, *overrides, "--dry-run").splitlines()
        return next(line.split()[1:4] for line in lines if line.split()[:1] == ["stage"])

    assert stages(f"output={tmp_path}/new") == ["3", "0", "3"]
    assert stages(f"output={job.output}", "scd.alpha=0.9") == ["3", "2", "1"]
    assert list(tmp_path.iterdir()) == []


def test_stores_hold_real_targets_and_repeat_no_pair(job):
    row = last(job.rows, "iter-knn")
    store = Datastore.open(job.output / row["datastore"])
    pairs = [pair for each in store.shards for pair in shard.read_pairs(each)]
    real = (SAMPLE / row["domain"] / "train.de").read_text("utf-8").splitlines()
    assert len(set(pairs)) == len(pairs) > 0
    assert {target for _, target in pairs} < set(real)


def test_translate_reproduces_a_row_even_after_the_output_has_moved(job, tmp_path):
    moved = job.output.copy(tmp_path / "moved")
    for method in ("scd", "iter-knn"):
        row = last(job.rows, method)
        sources = (SAMPLE / row["domain"] / "test.en").read_text("utf-8").splitlines()[:8]
        options = ["--model", moved / row["model"], "--src=en", "--tgt=de", "--precision=fp32"]
        options += ["--datastore", moved / row["datastore"]] if row["datastore"] else []
        (tmp_path / "in").write_text("\n".join(sources), "utf-8")
        printed = command("translate", *options, "--max-length-ratio=1.5", "-i", tmp_path / "in")
        assert printed == (moved / row["hypotheses"]).read_text("utf-8")


def test_the_log_gets_the_noise_of_a_notebook_too(capsys, tmp_path):
    """Like a notebook, capsys replaces Python's streams and leaves the descriptors alone."""
    with noise_to(tmp_path / "log"):
        print("noise", file=sys.stderr, flush=True)
    print("news")
    assert capsys.readouterr() == ("news\n", "") and (tmp_path / "log").read_text() == "noise\n"


@pytest.mark.slow
def test_one_process_starts_one_private_cluster_after_another():
    program = """
from adaptmt.executors import cluster
for number in range(2):
    with cluster.connect():
        import ray
        print("stored", ray.get(ray.put(number)))
"""
    assert "stored 1" in shell.call(sys.executable, "-c", program).stdout


@pytest.mark.slow
def test_workers_that_keep_dying_end_the_job(model_folder, tmp_path):
    settings = [f"model={model_folder('flan-t5')}", *SETTINGS, "methods=[base]"]
    demo = [*shell.ADAPTMT, "demo", *settings, "resources.workers=1", f"output={tmp_path}/output"]

    def has_given_up():
        shell.end(shell.titled(process, TRAIN_WORKER))
        return process.poll() is not None

    with shell.background(*demo, log=tmp_path / "log") as process:
        shell.wait_for(has_given_up)
    said = " ".join((tmp_path / "log").read_text().split())
    assert process.returncode == 1
    assert said.count("Going on from what is stored.") == 2
    assert "a worker failed" in said
    assert "Running the command again continues it." in said
