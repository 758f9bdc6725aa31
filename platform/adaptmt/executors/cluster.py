"""Joining a Ray cluster, or starting a private one. Ray is imported only once that is decided."""

import logging
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import torch

from adaptmt.errors import AdaptmtError, require
from adaptmt.executors import environment
from adaptmt.executors.devices import why_no_gpu
from adaptmt.executors.resources import Node, launchable_nodes
from adaptmt.runs.submitted import is_submitted
from adaptmt.storage.location import Location
from adaptmt.workflow.leases import require_owner_file

CONNECT_SECONDS, NODE_SECONDS = 5, 1800  # a node may have to download a model
LAUNCH_CONFIG = Path("~/ray_bootstrap_config.yaml")  # where `ray up` leaves it on the head

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    is_private: bool = False  # started for this job, on this machine
    launchable: Sequence[Node] = ()  # every node that its autoscaler may have, if that is known

    def running(self) -> dict[str, Node]:
        """Return the resources of each living node, by its id."""
        import ray

        return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}

    def on_each_node[Result](self, work: Callable[[float], Result]) -> dict[str, Result | str]:
        """Call `work` with each node's number of GPUs. A failure gives its last line instead."""
        import ray

        task, found = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(_call), {}
        working = {
            f"{x['NodeManagerAddress']} ({x['NodeID'][:8]})": task.options(
                label_selector={"ray.io/node-id": x["NodeID"]}
            ).remote(work, x["Resources"].get("GPU", 0))
            for x in ray.nodes()
            if x["Alive"]
        }
        for name, each in working.items():
            try:
                found[name] = ray.get(each, timeout=NODE_SECONDS)
            except ray.exceptions.RayError as error:
                found[name] = str(error).strip().rpartition("\n")[2]
        return found

    def require_sight_of(self, owner_file: Location) -> None:
        """Check every node that could get work. One that comes later looks before each task."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

        look = ray.remote(num_cpus=0, max_retries=0)(require_owner_file)
        looking = [
            look.options(scheduling_strategy=OnNode(node, soft=False)).remote(owner_file)
            for node, resources in self.running().items()
            if resources.get("CPU") and not self.is_private
        ]
        for each in looking:
            with suppress(ray.exceptions.RayError):  # a node that has just gone
                try:
                    ray.get(each)
                except AdaptmtError as error:
                    raise getattr(error, "cause", error) from None


@contextmanager
def connect() -> Iterator[Cluster]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield Cluster()  # the caller's own, which stays up
        return
    address = environment.cluster_address()
    with tempfile.TemporaryDirectory(prefix="adaptmt-") as home:
        daemons, on_sigterm = set[psutil.Process](), signal.getsignal(signal.SIGTERM)
        if address is None:
            earlier = set(psutil.Process().children())
            _start_local(Path(home))
            daemons = set(psutil.Process().children()) - earlier
        else:
            _join(address)
        import ray

        if callable(on_sigterm) and on_sigterm is not signal.getsignal(signal.SIGTERM):
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in place
        try:
            launchable = launchable_nodes(LAUNCH_CONFIG.expanduser()) if address else []
            yield Cluster(address is None, launchable)
        finally:
            workers = _children_of(daemons)
            ray.shutdown()
            _reread_settings()
            for each in workers:  # one that is still starting would not notice for a while
                with suppress(psutil.Error):
                    each.kill()


def _call[Result](work: Callable[[float], Result], gpus: float) -> Result:
    return work(gpus)


def raise_our_error_in(failure: BaseException) -> None:
    """Ray Train and Ray Serve pass on only the traceback of a worker that could not start."""
    if messages := re.findall(r"(?m)^adaptmt\.errors\.\w+: (.*)", str(failure)):
        raise AdaptmtError(messages[-1]) from None


def _children_of(daemons: set[psutil.Process]) -> list[psutil.Process]:
    found = []
    for each in daemons:
        with suppress(psutil.Error):
            found += each.children(recursive=True)
    return found


def _start_local(home: Path) -> None:
    before = dict(os.environ)
    os.environ.update(environment.private_settings(home))
    try:
        import ray
        from ray._private.utils import get_num_cpus

        _reread_settings()
        # "local" ignores the address that a killed Ray leaves behind in its temporary folder.
        ray.init(
            "local",
            # Ray knows a container's quota, but not the cores that taskset or Slurm allow.
            num_cpus=min(get_num_cpus(), os.process_cpu_count() or 1),
            num_gpus=_usable_gpus(),
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
        )
    finally:
        os.environ.clear()
        os.environ.update(before)


def _reread_settings() -> None:
    """Ray reads these once in a process, but a private cluster has its own while it lasts."""
    from ray._private import ray_constants as constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
    variable, default = constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not constants.IS_WINDOWS_OR_OSX
    constants.ENABLE_RAY_CLUSTER = constants.env_bool(variable, default)


def _usable_gpus() -> int:
    if (count := torch.cuda.device_count()) and not torch.cuda.is_available():
        log.warning(why_no_gpu())
        return 0
    return count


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
