"""A job against a real tracking server, whose artifacts and the job's output lie in S3."""

import pytest
from mlflow import MlflowClient, pyfunc

import adaptmt
import in_process
import services
import shell
from shell import ROOT, command


@pytest.fixture(scope="module")
def tracking_server(s3, tmp_path_factory):
    s3.create_bucket(Bucket="artifacts")
    with services.mlflow(tmp_path_factory.mktemp("mlflow"), "s3://artifacts/mlflow") as url:
        yield url


@pytest.mark.slow
def test_a_job_is_tracked_and_its_model_registered_through_the_proxy(
    tracking_server, s3, bucket, without_ray, model_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server)
    monkeypatch.setenv("no_proxy", "*")
    job = [f"model={model_folder('t5')}", *in_process.QUICK, "domains=[recipes]", "seeds=[0,1]"]
    job += ["methods=[base,finetune]", f"output={bucket}/run"]
    assert tracking_server in command("run", ROOT / "jobs/scd.yaml", *job)
    client = MlflowClient(tracking_server)
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    logged = {round(x, 6) for run in runs for x in run.data.metrics.values()}
    assert {round(x["chrf"], 6) for x in adaptmt.read_results(f"{bucket}/run").scores} <= logged
    assert all(run.info.artifact_uri.startswith("mlflow-artifacts:") for run in runs)

    command("export", f"{bucket}/run", "--run-seed=0", "--out", tmp_path / "out", "--register=m")
    stored = [each["Key"] for each in s3.list_objects_v2(Bucket="artifacts")["Contents"]]
    assert {"results.jsonl", "MLmodel"} <= {each.rpartition("/")[2] for each in stored}
    lines = ["Add the salt."]
    fetched = pyfunc.load_model("models:/m/1")
    assert fetched.predict(lines) == adaptmt.load(tmp_path / "out").translate(lines)


@pytest.mark.slow
def test_the_doctor_passes_a_sound_setup_and_says_what_to_do_about_a_broken_one(
    tracking_server, s3, bucket, model_folder, monkeypatch
):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_server)
    job = ROOT / "jobs/scd.yaml"
    done = shell.adaptmt("doctor", job, f"model={model_folder('t5')}", f"output={bucket}/run")
    assert "FAILED" not in done.stdout and "decodes in" in done.stdout
    assert f"sees {bucket}/run" in done.stdout
    assert "Contents" not in s3.list_objects_v2(Bucket=bucket[5:])

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{shell.free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{shell.free_port()}")
    done = shell.adaptmt("doctor", job, "model=nowhere", "output=s3://no-bucket/run", ok=False)
    assert "4 checks failed" in done.stderr and "secret" not in done.stdout
    assert "correct MLFLOW_TRACKING_URI" in done.stdout
