"""Stages on Ray Train, with DDP over gloo on CPUs and NCCL on GPUs.

Checkpoints live in the step store and not with Ray, so any later run can pick one up.
"""

import os
import socket
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
import torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from torch import distributed

from adaptmt.errors import AdaptmtError
from adaptmt.executors.resources import Allocation, NoRoom
from adaptmt.executors.teams import teams_for
from adaptmt.executors.trainer import Trainer
from adaptmt.experiments.errands import Errand
from adaptmt.storage.paths import is_dir

# Ray would notice the end two seconds late, and start a watcher of preemptions that nothing asks.
QUICK_START = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
# The runner tries again itself, on whatever nodes are left.
NO_RETRIES = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)

Meeting = Callable[[], distributed.Store]

_hosted: list[distributed.TCPStore] = []  # by a team's first worker


def run(errands: list[Errand], allocation: Allocation) -> None:
    """One group of workers splits into teams, which train their stages side by side."""
    for name, value in QUICK_START.items():
        os.environ.setdefault(name, value)
    os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(allocation.patience)
    teams = teams_for(errands, allocation.workers)
    queues = [(team.ranks, ray.put(team.parts)) for team in teams]
    # Ray Train wants a folder, though we keep nothing there, and no other node needs to see it.
    with tempfile.TemporaryDirectory(prefix="adaptmt-train-") as folder:
        trainer = Trainer(
            _train_stages,
            train_loop_config={"queues": queues, "allocation": allocation},
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
            ),
            torch_config=_TeamGroups(teams=[team.ranks for team in teams], folder=Path(folder)),
            run_config=RunConfig("stages", folder, failure_config=NO_RETRIES),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            raise _cause_of(error) from None


def _cause_of(error: TrainingFailedError) -> Exception:
    if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
        return NoRoom()
    failures = getattr(error, "worker_failures", {}).values()
    return next((each for each in failures if isinstance(each, AdaptmtError)), error)


def _train_stages(config: dict[str, Any]) -> None:
    config["allocation"].adopt()
    rank = ray.train.get_context().get_world_rank()
    ranks, queue = next(each for each in config["queues"] if rank in each[0])
    for errand in ray.get(queue):
        errand.run_in_team(leads=rank == ranks[0])
    if len(ranks) > 1:
        distributed.destroy_process_group()


@dataclass
class _TeamGroups(TorchConfig):
    """Each team is a world of its own, because transformers saves a model on rank 0 alone."""

    teams: Sequence[list[int]] = ()
    folder: Path = Path()  # on the driver's node, and deleted after the wave

    @property
    def backend_cls(self) -> type[Backend]:
        return _TeamBackend


class _TeamBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _TeamGroups) -> None:
        joined = []
        for ranks in (each for each in backend_config.teams if len(each) > 1):
            if len({worker_group.execute_single(rank, _node) for rank in ranks}) > 1:
                meeting = worker_group.execute_single(ranks[0], _over_tcp)
            else:
                folder = backend_config.folder
                meeting = worker_group.execute_single(ranks[0], _in_a_file, folder, len(ranks))
            joined += [
                worker_group.execute_single_async(rank, _join, meeting, place, len(ranks))
                for place, rank in enumerate(ranks)
            ]
        ray.get(joined)


def _node() -> str:
    return ray.get_runtime_context().get_node_id()


def _in_a_file(folder: Path, size: int) -> Meeting:
    """Over TCP, torch would ask a name server about its peers, even about 127.0.0.1."""
    folder = folder if is_dir(folder) else Path(tempfile.gettempdir())
    return partial(distributed.FileStore, str(folder / f"adaptmt-{uuid.uuid4().hex}.team"), size)


def _over_tcp() -> Meeting:
    host = ray.util.get_node_ip_address()
    # Left to open its own socket, torch would listen on every interface.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    _hosted.append(
        distributed.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    )
    return partial(distributed.TCPStore, host, port)


def _join(meeting: Meeting, place: int, size: int) -> None:
    backend = "nccl" if ray.get_gpu_ids() and torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, store=meeting(), rank=place, world_size=size)
