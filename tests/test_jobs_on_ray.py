"""Both main jobs through the command line, on a real local Ray and a real MLflow."""

import ipaddress
import json
import os
import shutil
import signal
import time
import urllib.request
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import sacrebleu
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

import shell
from adaptmt.corpus.domain import SAMPLE
from adaptmt.knn import shard
from adaptmt.knn.datastore import Datastore
from shell import ADAPTMT, ROOT, adaptmt, results_of

STEPS = 6
SETTINGS = [
    "domains=[recipes,football]",
    f"train.steps={STEPS}",
    "train.batches_per_step=3",  # two workers get unequal shares
    "train.precision=fp32",
    "decode.precision=fp32",
    "decode.max_length_ratio=1.5",
    "eval.limit=8",
]


@pytest.fixture(scope="module")
def job(model_folder, tmp_path_factory):
    model, output = model_folder("flan-t5"), tmp_path_factory.mktemp("job") / "my output"
    command = [
        "run",
        ROOT / "jobs/demo.yaml",
        f"model={model}",
        f"reverse_model={model}",
        *SETTINGS,
    ]
    log, hosts = output.with_name("log"), set()
    arguments = [*command, f"output={output}", "resources.workers=2"]
    with shell.background(*ADAPTMT, *arguments, log=log) as process:

        def watch():
            for each in shell.sockets_of(process):
                hosts.update(address.ip for address in (each.laddr, each.raddr) if address)
            time.sleep(1)
            return process.poll() is not None

        shell.wait_for(watch)
    assert process.returncode == 0, log.read_text()
    rows = results_of(output)
    return SimpleNamespace(
        command=command, output=output, rows=rows, hosts=hosts, printed=log.read_text()
    )


def last(rows, method):
    return [row for row in rows if row["method"] == method][-1]


def weights_of(output, method):
    return load_file(output / last(results_of(output), method)["model"] / "model.safetensors")


def tracked(output):
    """Each run's status, params and whole metric history, by its name."""
    client = MlflowClient(f"sqlite:///{output}/mlflow.db")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert len({run.info.run_name for run in runs}) == len(runs)
    return {
        run.info.run_name: SimpleNamespace(
            id=run.info.run_id,
            status=run.info.status,
            tags=run.data.tags,
            params=run.data.params,
            metrics={
                name: sorted(
                    (m.step, m.value) for m in client.get_metric_history(run.info.run_id, name)
                )
                for name in run.data.metrics
            },
            artifacts=Path(
                urllib.request.url2pathname(run.info.artifact_uri.removeprefix("file://"))
            ),
        )
        for run in runs
    }


def test_every_domain_is_scored_after_every_stage_as_sacrebleu_scores_it(job):
    expected = {("base", 0): 2} | {
        (method, stage): 2 for method in ("finetune", "scd", "iter-knn") for stage in (1, 2)
    }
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
    runs = tracked(job.output)
    parent, scd = runs.pop("demo"), runs["scd recipes > football"]
    assert len(runs) == 5
    assert {(run.tags["mlflow.parentRunId"], run.status) for run in runs.values()} == {
        (parent.id, "FINISHED")
    }
    assert (scd.params["method"], scd.params["scd.alpha"]) == ("scd", "0.5")
    assert [step for step, _ in scd.metrics["loss/cross_entropy"]] == [*range(1, 2 * STEPS + 1)]
    assert len(scd.metrics["loss/distillation"]) == len(scd.metrics["loss/contrastive"]) == STEPS
    summary = map(json.loads, (job.output / "summary.jsonl").read_bytes().splitlines())
    forgetting = {row["method"]: row["mean"] for row in summary if row["measure"] == "forgetting"}
    assert scd.metrics["test/forgetting"] == [(2, forgetting["scd"])]
    assert len(runs["iter-knn recipes"].metrics["knn/lambda"]) == 2
    for row in job.rows:
        run = runs[f"{row['method']} {' > '.join(row['order'])}".strip()]
        for metric in ("bleu", "chrf"):
            assert (row["stage"], row[metric]) in run.metrics[f"test/{metric}/{row['domain']}"]
        assert run.tags["sacrebleu.bleu"] == row["signature"]
        logged = run.artifacts / f"hypotheses/stage-{row['stage']}/{row['domain']}.test.txt"
        assert logged.read_bytes() == (job.output / row["hypotheses"]).read_bytes()


def test_a_rerun_does_no_work_and_adds_nothing_to_mlflow(job):
    before = tracked(job.output)
    done = adaptmt(*job.command, f"output={job.output}")
    planned, _, finished, *_ = done.stderr.split()
    assert planned == finished
    assert (tracked(job.output), results_of(job.output)) == (before, job.rows)


def test_a_tracking_server_that_is_down_does_not_end_a_job_or_show_its_password(job):
    uri = f"http://me:secret@127.0.0.1:{shell.free_port()}"
    environment = os.environ | {"MLFLOW_TRACKING_URI": uri, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    done = adaptmt(*job.command, f"output={job.output}", env=environment)
    assert "MLflow failed" in done.stderr and "BLEU on test" in done.stdout
    assert "secret" not in done.stderr + done.stdout


def test_a_dry_run_counts_steps_and_writes_nothing(job, tmp_path):
    def stages(*overrides):
        lines = adaptmt(*job.command, *overrides, "--dry-run").stdout.splitlines()
        return next(line.split()[1:] for line in lines if line.split()[:1] == ["stage"])

    assert stages(f"output={tmp_path}/new") == ["4", "0", "4"]
    assert stages(f"output={job.output}", "scd.alpha=0.9") == ["4", "3", "1"]
    assert list(tmp_path.iterdir()) == []


def test_two_workers_give_the_weights_that_one_gives(job, model_folder, tmp_path):
    """With two methods, stages ran side by side. Alone, a stage gets both workers."""
    adaptmt(*job.command, f"output={tmp_path}", "methods=[scd]", "resources.workers=2")
    for output, workers in ((tmp_path, 2), (job.output, 1)):
        stage = (output / last(job.rows, "scd")["model"]).parent
        assert json.loads((stage / "manifest.json").read_text())["summary"]["workers"] == workers
    one, two = weights_of(tmp_path, "scd"), weights_of(job.output, "scd")
    torch.testing.assert_close(one, two, atol=1e-5, rtol=0)
    others = (
        load_file(model_folder("flan-t5") / "model.safetensors"),
        weights_of(job.output, "finetune"),
    )
    for other in others:
        assert max((two[name] - other[name]).abs().max() for name in two) > 1e-3


def test_stores_hold_real_targets_and_repeat_no_pair(job):
    row = last(job.rows, "iter-knn")
    store = Datastore.open(job.output / row["datastore"])
    pairs = [pair for each in store.shards for pair in shard.read_pairs(each)]
    real = (SAMPLE / row["domain"] / "train.de").read_text("utf-8").splitlines()
    assert len(set(pairs)) == len(pairs) > 0
    assert {target for _, target in pairs} < set(real)


def test_translate_reproduces_a_row_even_after_the_output_has_moved(job, tmp_path):
    moved = shutil.copytree(job.output, tmp_path / "moved")
    for method in ("scd", "iter-knn"):
        row = last(job.rows, method)
        sources = (SAMPLE / row["domain"] / "test.en").read_text("utf-8").splitlines()[:8]
        options = ["--model", moved / row["model"], "--src=en", "--tgt=de", "--precision=fp32"]
        options += ["--datastore", moved / row["datastore"]] if row["datastore"] else []
        done = adaptmt("translate", *options, "--max-length-ratio=1.5", input="\n".join(sources))
        assert done.stdout == (moved / row["hypotheses"]).read_text("utf-8")


def test_an_interrupted_job_stops_cleanly_and_continues_to_the_same_results(job, tmp_path):
    output = tmp_path / "output"
    arguments = [*job.command, f"output={output}", "methods=[base,finetune]", "domains=[recipes]"]
    with shell.background(*ADAPTMT, *arguments, log=tmp_path / "log") as process:
        shell.wait_for(lambda: list(output.glob("steps/.train-*/rendezvous-*")))
        family = shell.family_of(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        _, alive = psutil.wait_procs(family, timeout=20)
        assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    interrupted = tracked(output)
    assert [interrupted[name].status for name in ("demo", "base")] == ["KILLED", "FINISHED"]

    assert "2 already done" in adaptmt(*arguments).stderr
    continued = tracked(output)
    assert {name: (run.id, run.status) for name, run in continued.items()} == {
        name: (run.id, "FINISHED") for name, run in interrupted.items()
    }
    row = last(results_of(output), "finetune")
    weights = [
        load_file(each / row["model"] / "model.safetensors") for each in (output, job.output)
    ]
    torch.testing.assert_close(*weights, atol=1e-5, rtol=0)


def test_an_error_in_a_training_worker_reaches_the_user_as_a_message(job, tmp_path):
    overrides = [f"output={tmp_path}", "methods=[finetune]", "train.learning_rate=1e37"]
    assert "error: the loss is not finite" in adaptmt(*job.command, *overrides, ok=False).stderr
