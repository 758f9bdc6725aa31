"""Settings that must be in the environment before Ray is imported."""

import os
import site
import sys
from pathlib import Path

from adaptmt.runs.submitted import is_submitted
from adaptmt.storage.node_cache import cache


def cluster_address() -> str | None:
    """Return the cluster to join, or None to start a local one."""
    address = os.environ.get("RAY_ADDRESS") or ("auto" if is_submitted() else None)
    return None if address == "local" else address


def private_settings(home: Path) -> dict[str, str]:
    """Make Ray listen on loopback and call no one. `home` becomes its daemons' home."""
    from huggingface_hub.constants import HF_HOME

    # Without this file a head asks the cloud metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    (home / ".aws").symlink_to(Path.home() / ".aws")  # for an output in S3
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "HOME": str(home),
        "HF_HOME": HF_HOME,
        "ADAPTMT_CACHE": str(cache()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        # Despite its name, this is what stops Ray from swapping 127.0.0.1 for the LAN address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
