"""How many workers a wave gets, and what each one reserves."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from ruamel.yaml import YAML

from adaptmt.errors import require
from adaptmt.experiments.job import Resources
from adaptmt.storage.paths import is_file

Node = Mapping[str, float]

# Each worker holds a model. Past this many on a node, further cores become threads.
CPU_WORKERS_A_NODE = 4
MAX_THREADS = 16

log = logging.getLogger(__name__)


class NoRoom(Exception):
    """The workers of an allocation did not all find a place in time."""


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: int  # for each worker
    gpus: int
    patience: float = field(default=30, compare=False)  # seconds to wait for all of them at once

    def adopt(self) -> None:
        """Hold this process, a worker, to its share."""
        torch.set_num_threads(self.cpus)
        if not self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        elif not torch.cuda.is_available():
            log.warning("Ray gave this worker a GPU that torch cannot use, so it runs on its CPU.")


def launchable_nodes(launch_config: Path) -> list[Node]:
    """Every node that a cluster made by `ray up` may have. Ray has no call that tells this."""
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
    """The most workers that fit. Each needs a core, even beside a GPU."""
    return sum(int(min(node.get("CPU", 0), node.get(device.upper(), 0))) for node in nodes)


def allocate(wanted: Resources, nodes: Sequence[Node], most: int) -> Allocation:
    """At most `most` workers, on `nodes`."""
    gpus = capacity("gpu", nodes)
    if wanted.device == "gpu" or (wanted.device == "auto" and gpus):
        require(gpus > 0, "resources.device is gpu, but the cluster has no GPU and can add none.")
        return Allocation(min(_workers(wanted, gpus, gpus, "GPUs"), most), cpus=1, gpus=1)
    cores = [int(node.get("CPU", 0)) for node in nodes]
    default = sum(min(each, CPU_WORKERS_A_NODE) for each in cores)
    workers = min(_workers(wanted, default, sum(cores), "CPUs"), most)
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
