"""cluster.yaml and deploy/ are only ever read here: nothing is launched."""

import re
import shlex
import sys
import tomllib

from ruamel.yaml import YAML

import shell
from shell import ROOT
from small_sample import SAMPLE

CONFIG = YAML().load(ROOT / "cluster.yaml")


def test_it_fits_rays_schema_and_rays_defaults_add_nothing_open_or_unpinned():
    check = (
        "import yaml; from ray.autoscaler._private.util import prepare_config, validate_config; "
        "config = prepare_config(yaml.safe_load(open('cluster.yaml'))); validate_config(config); "
        "print(config)"
    )
    whole = shell.call(sys.executable, "-c", check, cwd=ROOT).stdout
    assert "'auth_mode': 'token'" in whole and "--dashboard-host=127.0.0.1" in whole
    assert not re.search(r"0\.0\.0\.0|latest(?!/ami-id)|nightly|\.dev0", whole)


def test_every_dependency_is_pinned_and_reaches_the_nodes():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned = re.findall(r"^([\w.-]+)==", (ROOT / "constraints.txt").read_text(), re.M)
    for dependency in project["dependencies"] + project["optional-dependencies"]["gpu"]:
        assert re.match(r"[\w.-]+", dependency)[0].replace(".", "-") in pinned
    for there, here in CONFIG["file_mounts"].items():
        assert (ROOT / here).is_file() and there in shlex.split(CONFIG["setup_commands"][-1])


def test_each_node_has_a_current_image_and_a_role_that_the_template_makes():
    made = re.findall(r"InstanceProfileName: ([\w-]+)", (ROOT / "deploy/aws.yaml").read_text())
    nodes = [each["node_config"] for each in CONFIG["available_node_types"].values()]
    assert sorted(each["IamInstanceProfile"]["Name"] for each in nodes) == sorted(made)
    assert all(re.fullmatch("resolve:ssm:.*ubuntu-24.04.*", each["ImageId"]) for each in nodes)


def test_kuberay_runs_the_pinned_ray_and_a_job_that_can_be_planned(model_folder, tmp_path):
    job, service = (YAML().load(ROOT / f"deploy/ray-{x}.yaml")["spec"] for x in ("job", "service"))
    for cluster in (job["rayClusterSpec"], service["rayClusterConfig"]):
        assert f"\nray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    _, run, file, *keys = shlex.split(job["entrypoint"].replace("/mnt/adaptmt", str(tmp_path)))
    SAMPLE.copy(tmp_path / "domains")
    planned = shell.command(run, ROOT / file, *keys, f"model={model_folder('t5')}", "--dry-run")
    assert "stage" in planned


def test_it_has_a_cpu_head_and_up_to_eight_spot_gpus():
    head, gpu = (CONFIG["available_node_types"][name] for name in ("head", "gpu"))
    assert "GPU" not in head["resources"] and "InstanceMarketOptions" not in head["node_config"]
    assert (gpu["min_workers"], gpu["max_workers"] * gpu["resources"]["GPU"]) == (0, 8)
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
