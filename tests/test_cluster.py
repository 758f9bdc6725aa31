"""Jobs on three nodes that lack adaptmt, and of which each keeps its own copies from S3."""

import json
import os
import re
import shlex

import boto3
import httpx2
import pytest
from ruamel.yaml import YAML

import adaptmt
import clusters
import in_process
import outputs
import services
import shell
from adaptmt.storage.location import locate
from shell import ADAPTMT, ROOT
from small_sample import SAMPLE

RAY = ["-m", "ray.scripts.scripts"]
SMALL = [*in_process.QUICK, "domains=[recipes]"]


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    home = tmp_path_factory.mktemp("head")
    with clusters.three_nodes(home) as running:
        yield running


def keys_in(s3, uri):
    return [x["Key"] for x in s3.list_objects_v2(Bucket=uri[5:]).get("Contents", ())]


def nodes_with_copies_of(uri, cluster):
    """The head is 0."""
    copies = cluster.home.glob(f"caches/*/workers/{uri[5:]}/**/model.safetensors")
    return {int(each.relative_to(cluster.home).parts[1]) for each in copies}


def lose_a_node(cluster, command, when, log, **options):
    with shell.background(*command, log=log, **options) as job:
        shell.wait_for(lambda: when() or job.poll() is not None, pause=0.3)
        assert job.poll() is None, log.read_text()
        cluster.tell("remove")
        job.wait(shell.TIMEOUT)
    cluster.tell("add")
    assert job.returncode == 0, log.read_text()
    return log.read_text()


def test_the_readmes_submit_line_trains_on_the_gpu_nodes_from_s3_and_outlives_one(
    cluster, s3, bucket, model_folder, tmp_path
):
    for file in SAMPLE.glob("recipes/*"):
        s3.upload_file(str(file), bucket[5:], f"data/recipes/{file.name}")
    job = [f"model={model_folder('marian')}", *SMALL, "train.batches_per_step=2", "train.steps=30"]
    (line,) = re.findall(r"^ray job submit .*", (ROOT / "README.md").read_text("utf-8"), re.M)
    command = [cluster.python, *RAY, *shlex.split(line)[1:], *job, "train.checkpoint_minutes=1e-9"]
    printed = lose_a_node(
        cluster,
        [*command, f"data={bucket}/data", f"output={bucket}/run"],
        lambda: any(each.endswith("checkpoint.pt") for each in keys_in(s3, bucket)),
        tmp_path / "log",
        env=cluster.for_submitting,
        cwd=ROOT,
    )
    assert "A worker failed" in printed and f"{bucket}/run/results.jsonl" in printed
    assert nodes_with_copies_of(bucket, cluster) == {1, 2}

    output = locate(f"{bucket}/run").fetch()
    undisturbed = in_process.run(*job, f"output={tmp_path}/alone").output
    assert outputs.differences(output, undisturbed) < 1e-4
    (stage,) = output.glob("steps/stage-*")
    assert json.loads((stage / "manifest.json").read_bytes())["summary"]["workers"] == 1
    assert not (stage / "scratch").exists()
    stored = b"".join(each.read_bytes() for each in output.rglob("*") if each.is_file())
    assert b"pid=" in stored and os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in stored


@pytest.mark.slow
def test_iter_knn_joins_by_address_writes_to_s3_and_outlives_a_node(
    cluster, bucket, model_folder, tmp_path
):
    model = model_folder("flan-t5")
    job = [f"model={model}", f"reverse_model={model}", *SMALL, "knn.rounds=1"]
    job += ["domains=[recipes,football]"]
    settings = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/team.db"}
    lose_a_node(
        cluster,
        [*ADAPTMT, "run", ROOT / "jobs/iter_knn.yaml", *job, f"output={bucket}/run"],
        lambda: (
            shell.titled(cluster.process, "ray::MapBatches")
            and nodes_with_copies_of(bucket, cluster)
        ),
        tmp_path / "log",
        env=cluster.for_joining | settings | {"ADAPTMT_CACHE": str(tmp_path / "driver")},
    )
    assert not list(tmp_path.glob("driver/**/entries.safetensors"))
    assert 0 not in nodes_with_copies_of(bucket, cluster)
    undisturbed = in_process.run(*job, f"output={tmp_path}/alone", file="iter_knn.yaml").output
    assert outputs.differences(locate(f"{bucket}/run").fetch(), undisturbed) == 0
    assert list(tmp_path.rglob("*.db")) == [tmp_path / "team.db"]


@pytest.mark.slow
def test_a_submitted_sweep_leaves_its_winner_in_the_shared_folder(cluster, model_folder):
    (cluster.home / "space.yaml").write_text("decode.length_penalty: [1, 2]")
    submit = ["job", "submit", "--working-dir=.", "--runtime-env=jobs/runtime-env.yaml", "--"]
    sweep = ["sweep", "jobs/scd.yaml", f"--space={cluster.home}/space.yaml", "methods=[base]"]
    sweep += [f"model={model_folder('marian')}", "output=tuned", *SMALL, "resources.device=cpu"]
    command = [*RAY, *submit, "python", "-m", "adaptmt", *sweep, "resources.workers=1"]
    done = shell.call(cluster.python, *command, env=cluster.for_submitting, cwd=ROOT)
    assert "Trials: 2 finished" in done.stdout
    best = YAML().load(cluster.home / "adaptmt/tuned/best.yaml")
    assert best["decode"]["length_penalty"] in (1, 2)


@pytest.mark.slow
def test_a_stopped_job_has_shown_its_progress_and_says_how_to_go_on(
    cluster, model_folder, tmp_path
):
    ray_job, options = [cluster.python, *RAY, "job"], {"env": cluster.for_submitting, "cwd": ROOT}
    submit = [
        "submit",
        "--submission-id=long",
        "--working-dir=.",
        "--runtime-env=jobs/runtime-env.yaml",
    ]
    job = ["jobs/scd.yaml", f"model={model_folder('t5')}", *SMALL, "methods=[finetune]"]
    job += ["train.steps=1000000", "output=stopped"]
    command = [*ray_job, *submit, "--", "python", "-m", "adaptmt", "run", *job]
    with shell.background(*command, log=(log := tmp_path / "log"), **options) as process:
        progress = r"finetune recipes \.\.\. step [\d,]+ of 1,000,000, loss \d+\.\d\d, .+ left"
        shell.wait_for(lambda: re.search(progress, log.read_text()) or process.poll() is not None)
        shell.call(*ray_job, "stop", "long", **options)
        process.wait(shell.TIMEOUT)
    output, printed = cluster.home / "adaptmt/stopped", log.read_text()
    assert printed.index(f"Output: {output}") < re.search(progress, printed).start()
    assert f"The same command continues from {output}" in printed


@pytest.mark.slow
def test_an_output_that_the_nodes_do_not_see_is_refused_before_any_work(
    cluster, model_folder, tmp_path
):
    with services.s3(tmp_path) as elsewhere:
        private = boto3.client("s3", endpoint_url=elsewhere)
        private.create_bucket(Bucket="private")
        settings = {"AWS_ENDPOINT_URL": elsewhere, "ADAPTMT_CACHE": str(tmp_path / "cache")}
        job = [ROOT / "jobs/scd.yaml", f"model={model_folder('t5')}", "output=s3://private/run"]
        done = shell.adaptmt("run", *job, env=cluster.for_joining | settings, ok=False)
        assert "a node of the cluster, does not see s3://private/run" in done.stderr
        assert not [each for each in keys_in(private, "s3://private") if "translation" in each]


@pytest.mark.slow
def test_a_gpu_that_cannot_be_used_fails_the_job_and_the_doctor_names_its_nodes(
    cluster, model_folder, tmp_path
):
    job = [ROOT / "jobs/scd.yaml", f"model={model_folder('t5')}", f"output={tmp_path}/run", *SMALL]
    (strict := next(cluster.home.glob("venv/lib/*/site-packages")) / "strict").touch()
    try:
        done = shell.adaptmt("run", *job, env=cluster.for_joining, ok=False)
        examined = shell.adaptmt("doctor", *job, env=cluster.for_joining, ok=False)
    finally:
        strict.unlink()
    assert "has a GPU that cannot be used" in done.stderr and "worker failed" not in done.stderr
    assert examined.stdout.count("Node 127.0.0.1") == examined.stdout.count("ok      FAISS") == 3
    assert examined.stdout.count("FAILED  device") == examined.stdout.count("FAILED") == 2


@pytest.mark.slow
def test_the_ray_services_config_serves_from_s3_on_other_nodes(
    cluster, s3, bucket, model_folder, tmp_path
):
    loaded = adaptmt.load(model_folder("t5"), "en", "de", max_length_ratio=1)
    adaptmt.export(loaded, tmp_path / "export")
    for file in (tmp_path / "export").iterdir():
        s3.upload_file(str(file), bucket[5:], f"export/{file.name}")
    config = YAML().load(YAML().load(ROOT / "deploy/ray-service.yaml")["spec"]["serveConfigV2"])
    (application,), port = config["applications"], shell.free_port()
    application["args"] |= {"model": f"{bucket}/export", "cpus": 1, "gpus": 1}
    variables = {"PYTHONPATH": str(ROOT / "platform"), "ADAPTMT_API_KEY": "secret"}
    application["runtime_env"] = {"env_vars": variables}
    config |= {"proxy_location": "HeadOnly", "http_options": {"host": "127.0.0.1", "port": port}}
    YAML().dump(config, tmp_path / "serve.yaml")
    serve = [cluster.python, "-c", "from ray.serve.scripts import cli; cli()"]
    address = "--address", cluster.for_submitting["RAY_ADDRESS"]
    shell.call(*serve, "deploy", tmp_path / "serve.yaml", *address, env=cluster.for_submitting)
    with httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
        shell.wait_for(lambda: shell.is_open(port) and client.get("/ready").is_success, 120, 1)
        asked = {"q": "Add the salt.", "source": "en", "target": "de"}
        assert client.post("/translate", data=asked).status_code == 403
        reply = client.post("/translate", data=asked | {"api_key": "secret"}).json()
    assert [reply["translatedText"]] == loaded.translate([asked["q"]])
