"""Stages on Ray Train, with DDP over gloo on CPUs and NCCL on GPUs.

Checkpoints live in the step store and not with Ray, so any later run can pick one up.
"""

import logging
import os
import signal
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from torch import distributed

from adaptmt.errors import AdaptmtError
from adaptmt.experiments.step import Part
from adaptmt.runtime.resources import Allocation
from adaptmt.runtime.teams import Team, teams_for

ATTEMPTS = 3
# Ray would notice the end two seconds late, and start a watcher of preemptions that nothing asks.
QUICK_START = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}

log = logging.getLogger(__name__)


def run(parts: list[Part], allocation: Allocation) -> None:
    """One group of workers splits into teams, which train their stages side by side."""
    for name, value in QUICK_START.items():
        os.environ.setdefault(name, value)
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
        teams = teams_for(parts, allocation.workers)
        ranks = [team.ranks for team in teams]
        trainer = TorchTrainer(
            _train_stages,
            train_loop_config={"teams": ray.put(teams), "allocation": allocation},
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
            ),
            torch_config=_TeamGroups(backend, folder=Path(folder), teams=ranks),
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
    rank = ray.train.get_context().get_world_rank()
    team: Team = next(each for each in ray.get(config["teams"]) if rank in each.ranks)
    for part in team.parts:
        if rank == team.ranks[0]:
            part.run()
        else:
            part.work(part.target)  # only a team's first worker writes


@dataclass
class _TeamGroups(TorchConfig):
    """Each team is a world of its own, because transformers saves a model on rank 0 alone.

    Its workers meet through a file: torch's TCP rendezvous would listen on every interface.
    """

    folder: Path = Path()
    teams: Sequence[list[int]] = ()

    @property
    def backend_cls(self) -> type[Backend]:
        return _TeamBackend


class _TeamBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: _TeamGroups) -> None:
        joined = [
            worker_group.execute_single_async(rank, _join_group, backend_config, ranks, rank)
            for ranks in backend_config.teams
            for rank in ranks
        ]
        ray.get(joined)


def _join_group(config: _TeamGroups, ranks: list[int], rank: int) -> None:
    store = distributed.FileStore(str(config.folder / f"rendezvous-{ranks[0]}"), len(ranks))
    distributed.init_process_group(
        config.backend, store=store, rank=ranks.index(rank), world_size=len(ranks)
    )
