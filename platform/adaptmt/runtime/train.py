"""Stages on Ray Train, with DDP over gloo on CPUs and NCCL on GPUs.

Checkpoints live in the step store and not with Ray, so any later run can pick one up.
"""

import logging
import signal
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from torch import distributed

from adaptmt.continual import team
from adaptmt.errors import AdaptmtError
from adaptmt.experiments.step import Part
from adaptmt.runtime.resources import Allocation
from adaptmt.runtime.teams import teams_for

ATTEMPTS = 3

log = logging.getLogger(__name__)


def run(parts: list[Part], allocation: Allocation) -> None:
    """One group of workers splits into teams, which train their stages side by side."""
    for attempt in range(1, ATTEMPTS + 1):
        try:
            return _fit([part for part in parts if not part.target.exists()], allocation)
        except TrainingFailedError as error:
            for cause in getattr(error, "worker_failures", {}).values():
                if isinstance(cause, AdaptmtError):
                    raise cause from None
            if attempt == ATTEMPTS:
                raise
            log.warning("A training worker failed. Starting again from the last checkpoint.")
    return None


def _fit(parts: list[Part], allocation: Allocation) -> None:
    if not parts:  # the workers failed only after writing the last one
        return
    most = sum(part.workers for part in parts)  # fewer than before, on a later attempt
    allocation = replace(allocation, workers=min(allocation.workers, most))
    backend = "nccl" if allocation.gpus else "gloo"
    # Ray Train wants a folder that all nodes see, though we keep nothing there.
    with tempfile.TemporaryDirectory(dir=parts[0].target.parent.parent, prefix=".train-") as folder:
        on_loopback = ray.util.get_node_ip_address() == "127.0.0.1"
        trainer = TorchTrainer(
            _train_stages,
            train_loop_config={"parts": ray.put(parts), "allocation": allocation},
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
            ),
            torch_config=_FileRendezvous(backend, file=Path(folder, "rendezvous"))
            if on_loopback
            else TorchConfig(backend),
            run_config=RunConfig(name="stages", storage_path=folder),
        )
        # Ray Train takes over Ctrl-C for good, and answers it by exiting with status 0.
        handler = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except SystemExit:
            raise KeyboardInterrupt from None
        finally:
            signal.signal(signal.SIGINT, handler)


def _train_stages(config: dict[str, Any]) -> None:
    config["allocation"].adopt()
    rank = distributed.get_rank()
    teams = teams_for(ray.get(config["parts"]), config["allocation"].workers)
    # Every worker must take part in making every group.
    groups = [distributed.new_group(x.ranks) if len(x.ranks) > 1 else None for x in teams]
    own = next(number for number, each in enumerate(teams) if rank in each.ranks)
    team.join(groups[own])
    for part in teams[own].parts:
        if rank == teams[own].ranks[0]:
            part.run()
        else:
            part.work(part.target)  # only the first worker writes


@dataclass
class _FileRendezvous(TorchConfig):
    """Workers meet through a file, because torch's TCP rendezvous listens on every interface."""

    file: Path = Path()

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _FileRendezvous) -> None:
        backend, file, size = backend_config.backend, str(backend_config.file), len(worker_group)
        joined = [
            worker_group.execute_single_async(rank, _join_group, backend, file, rank, size)
            for rank in range(size)
        ]
        ray.get(joined)


def _join_group(backend: str, file: str, rank: int, size: int) -> None:
    store = distributed.FileStore(file, size)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
