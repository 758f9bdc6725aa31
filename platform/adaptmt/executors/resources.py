"""How many workers a job gets, and what each one reserves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML

from adaptmt.errors import require
from adaptmt.executors.queue import MAX_THREADS
from adaptmt.runs.job import Resources
from adaptmt.storage.paths import is_file

Node = Mapping[str, float]

# Each worker holds a model. Past this many on a node, further cores become threads.
CPU_WORKERS_A_NODE = 4


class Allocation(NamedTuple):
    workers: int
    cpus: int  # for each worker
    gpus: int


def launchable_nodes(launch_config: Path) -> list[Node]:
    """Return every node that a cluster made by `ray up` may have. No call of Ray tells this."""
    config = YAML(typ="safe").load(launch_config) if is_file(launch_config) else None
    if not config or "available_node_types" not in config:
        return []
    kinds, most = config["available_node_types"], config.get("max_workers", 0)
    workers = [
        kind.get("resources", {})
        for kind in kinds.values()
        for _ in range(kind.get("max_workers", 0))
    ]
    workers.sort(key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)), reverse=True)
    return [kinds[config["head_node_type"]].get("resources", {}), *workers[:most]]


def capacity(device: str, nodes: Sequence[Node]) -> int:
    """Return the most workers that fit. Each needs a core, even beside a GPU."""
    return sum(int(min(node.get("CPU", 0), node.get(device.upper(), 0))) for node in nodes)


def allocate(wanted: Resources, nodes: Sequence[Node]) -> Allocation:
    gpus = capacity("gpu", nodes)
    if wanted.device == "gpu" or (wanted.device == "auto" and gpus):
        require(gpus > 0, "resources.device is gpu, but the cluster has no GPU and can add none.")
        return Allocation(_workers(wanted, gpus, gpus, "GPUs"), cpus=1, gpus=1)
    cores = [int(node.get("CPU", 0)) for node in nodes]
    default = sum(min(each, CPU_WORKERS_A_NODE) for each in cores)
    workers = _workers(wanted, default, sum(cores), "CPUs")
    fitting = [n for n in range(1, MAX_THREADS + 1) if sum(each // n for each in cores) >= workers]
    return Allocation(workers, cpus=max(fitting), gpus=0)


def _workers(wanted: Resources, default: int, available: int, unit: str) -> int:
    workers = wanted.workers or max(default, 1)
    require(
        workers <= available,
        f"resources.workers is {workers}, but the cluster can give only {available} {unit}, and "
        "each worker needs one.",
    )
    return workers
