"""Jobs on a head that was started apart, by a Python in which adaptmt is not installed."""

import os
import re
import shlex
import sysconfig
import tempfile
import tomllib
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

import shell
from adaptmt.runtime.environment import private_settings
from shell import ROOT, results_of

RAY = ["-m", "ray.scripts.scripts"]
SMALL = ["domains=[recipes]", "train.steps=2", "eval.limit=3"]


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    home = tmp_path_factory.mktemp("head")
    venv.create(home / "venv", symlinks=True)
    # This lends our packages, but not the editable install among them, itself a .pth file.
    packages = next(home.glob("venv/lib/*/site-packages"))
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "venv/bin/python"
    environment = os.environ | private_settings(home)
    environment["PATH"] = f"{python.parent}{os.pathsep}{environment['PATH']}"
    environment.pop("PYTHONPATH", None)
    shell.call(python, "-c", "import adaptmt", ok=False, env=environment, cwd=home)
    shell.call(python, *RAY, "get-auth-token", "--generate", env=environment)

    port, dashboard, agent = (shell.free_port() for _ in range(3))
    with tempfile.TemporaryDirectory() as temporary:  # short enough for a socket's path
        options = [
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--dashboard-agent-listen-port={agent}",
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--node-ip-address=127.0.0.1",
            "--num-cpus=2",
            f"--temp-dir={temporary}",
        ]
        start = [python, *RAY, "start", "--head", "--block", *options]
        with shell.background(*start, log=home / "log", env=environment, cwd=home):
            shell.wait_for(lambda: shell.is_open(dashboard) and shell.is_open(agent), 120)
            yield SimpleNamespace(
                python=python, home=home, port=port, dashboard=dashboard, environment=environment
            )


def test_the_readmes_submit_line_succeeds_and_its_output_outlives_the_job(head, model_folder):
    (line,) = re.findall(r"^ray job submit .*", (ROOT / "README.md").read_text("utf-8"), re.M)
    environment = head.environment | {"RAY_ADDRESS": f"http://127.0.0.1:{head.dashboard}"}
    arguments = [*shlex.split(line)[1:], f"model={model_folder('marian')}", *SMALL]
    done = shell.call(head.python, *RAY, *arguments, env=environment, cwd=ROOT)
    assert "BLEU on test" in done.stdout
    output = head.home / "adaptmt/runs/scd"
    assert [row["method"] for row in results_of(output)] == ["base", "finetune", "scd"]
    assert "Connected to Ray cluster" in (output / "logs/ray.log").read_text()


def test_a_submitted_sweep_leaves_its_winner_where_outputs_last(head, model_folder):
    (head.home / "space.yaml").write_text("decode.beam: [1, 2]")
    environment = head.environment | {"RAY_ADDRESS": f"http://127.0.0.1:{head.dashboard}"}
    submit = ["job", "submit", "--working-dir=.", "--runtime-env=jobs/runtime-env.yaml", "--"]
    sweep = ["sweep", "jobs/scd.yaml", f"--space={head.home}/space.yaml", "methods=[base]"]
    sweep += [f"model={model_folder('marian')}", "output=tuned", *SMALL]
    command = [*RAY, *submit, "python", "-m", "adaptmt", *sweep]
    assert (
        "Trials: 2 finished" in shell.call(head.python, *command, env=environment, cwd=ROOT).stdout
    )
    assert YAML().load(head.home / "adaptmt/tuned/best.yaml")["decode"]["beam"] in (1, 2)


def test_ray_address_joins_the_cluster_and_a_tracking_uri_replaces_the_local_record(
    head, model_folder, tmp_path
):
    model = model_folder("flan-t5")
    job = [ROOT / "jobs/iter_knn.yaml", f"model={model}", f"reverse_model={model}", *SMALL]
    environment = head.environment | {
        "RAY_ADDRESS": f"127.0.0.1:{head.port}",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/team.db",
    }
    job += ["methods=[base,bt-knn,parallel-knn]", "knn.lambda=0"]
    shell.adaptmt("run", *job, env=environment, cwd=tmp_path)
    output = tmp_path / "runs/iter_knn"
    base, *with_lambda_zero = ((output / r["hypotheses"]).read_bytes() for r in results_of(output))
    assert with_lambda_zero == [base, base]
    assert f"127.0.0.1:{head.port}" in (output / "logs/ray.log").read_text()
    assert list(tmp_path.rglob("*.db")) == [tmp_path / "team.db"]


def test_cluster_yaml_fits_rays_schema_and_installs_every_dependency():
    check = (
        "import yaml; from ray.autoscaler._private.util import prepare_config, validate_config; "
        "validate_config(prepare_config(yaml.safe_load(open('cluster.yaml'))))"
    )
    shell.call(shell.ADAPTMT[0], "-c", check, cwd=ROOT)
    config = YAML().load(Path(ROOT / "cluster.yaml"))
    installed = shlex.split(config["setup_commands"][-1])
    for dependency in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "dependencies"
    ]:
        assert dependency.split(">=")[0] in installed
    assert "0.0.0.0" not in str(config)
