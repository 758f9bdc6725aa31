"""cluster.yaml is only ever read here: nothing is launched."""

import re
import shlex
import sys
import tomllib

from ruamel.yaml import YAML

import shell
from shell import ROOT

CONFIG = YAML().load(ROOT / "cluster.yaml")


def test_it_fits_rays_schema_and_rays_defaults_add_nothing_open_or_unpinned():
    check = (
        "import yaml; from ray.autoscaler._private.util import prepare_config, validate_config; "
        "config = prepare_config(yaml.safe_load(open('cluster.yaml'))); validate_config(config); "
        "print(config)"
    )
    whole = shell.call(sys.executable, "-c", check, cwd=ROOT).stdout
    assert "'auth_mode': 'token'" in whole and "--dashboard-host=127.0.0.1" in whole
    assert not re.search(r"0\.0\.0\.0|latest|nightly|\.dev0", whole)


def test_it_installs_every_dependency_at_a_pinned_version():
    installed = shlex.split(CONFIG["setup_commands"][-1])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pinned = re.findall(r"^([\w.-]+)==", (ROOT / "constraints.txt").read_text(), re.M)
    for dependency in project["dependencies"] + project["optional-dependencies"]["gpu"]:
        name = dependency.split(">=")[0]
        assert name in installed
        assert name.partition("[")[0].replace(".", "-") in pinned


def test_it_has_a_cpu_head_and_up_to_eight_spot_gpus():
    head, gpu = (CONFIG["available_node_types"][name] for name in ("head", "gpu"))
    assert "GPU" not in head["resources"] and "InstanceMarketOptions" not in head["node_config"]
    assert (gpu["min_workers"], gpu["max_workers"] * gpu["resources"]["GPU"]) == (0, 8)
    assert gpu["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
