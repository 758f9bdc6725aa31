"""Joining a Ray cluster, or starting a private one. Ray is imported only once that is decided."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import torch

from adaptmt.decoding.cores import forbid_forks
from adaptmt.errors import AdaptmtError, require
from adaptmt.experiments.submitted import is_submitted
from adaptmt.runtime import environment
from adaptmt.runtime.resources import Node, launchable_nodes

CONNECT_SECONDS = 5
LAUNCH_CONFIG = Path("~/ray_bootstrap_config.yaml")  # where `ray up` leaves it on the head


@contextmanager
def connect() -> Iterator[list[Node]]:
    """Yield the resources of every node that the cluster has or can add."""
    forbid_forks()  # Ray's threads outlive the job, in a program that goes on to translate
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield _live_nodes()  # the caller's own, which stays up
        return
    address = environment.cluster_address()
    with tempfile.TemporaryDirectory(prefix="adaptmt-") as home:
        if address is None:
            _start_local(Path(home))
        else:
            _join(address)
        import ray

        try:
            yield (launchable_nodes(LAUNCH_CONFIG.expanduser()) if address else []) or _live_nodes()
        finally:
            ray.shutdown()


def _start_local(home: Path) -> None:
    before = dict(os.environ)
    os.environ.update(environment.private_settings(home))
    try:
        import ray

        # Ray read this one's variable on import, which a calling program may have done earlier.
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
        # "local" ignores the address that a killed Ray leaves behind in its temporary folder.
        ray.init(
            "local",
            num_gpus=torch.cuda.device_count(),
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
        )
    finally:
        os.environ.clear()
        os.environ.update(before)


def _join(address: str) -> None:
    require(
        "://" not in address,
        f"RAY_ADDRESS is {address}. Set it to the head's HOST:PORT on a node of the cluster, or "
        "start the job with `ray job submit`.",
    )
    import ray

    # A submitted job brings its own code. Otherwise the nodes may not have this package.
    shipped = None if is_submitted() else {"py_modules": [str(files("adaptmt"))]}
    try:
        if address != "auto":  # Ray would retry a dead address for many minutes
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), CONNECT_SECONDS).close()
        ray.init(address, runtime_env=shipped)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise AdaptmtError(f"cannot join the Ray cluster at {address}: {error}") from None


def _live_nodes() -> list[Node]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
