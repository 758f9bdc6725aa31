"""A pool of workers: one run of Ray Train, whose workers serve a queue until the job ends.

The controller imports this module, so it leaves torch to the workers.
"""

import os
import tempfile
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.backend import Backend, BackendConfig
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup

from adaptmt.executors.queue import TaskQueue

# Ray would notice a failure two seconds late, and start a watcher of preemptions that nothing asks.
QUICK_START = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
# The executor starts another pool itself, on whatever nodes are left.
NO_RETRIES = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)
# Each starts a process. The cleaner needs a dashboard too, and without one it stalls for 12 s.
NEEDLESS = ("DatasetsCallback", "PlacementGroupCleanerCallback")
MOST_CALLS = 1_000_000  # at once. Each waiting step is one, and none may hold up a worker's


class NoRoom(Exception):
    """The workers of an allocation did not all find a place in time."""


def on_this_node() -> dict[str, Any]:
    """Return the options for a helper that takes no core, and that the driver could not outlive."""
    return {
        "num_cpus": 0,
        "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()},
    }


class Pool:
    def __init__(self, workers: int, cpus: int, gpus: int, patience: float) -> None:
        """Start the workers, without waiting. They have `patience` seconds to find their places."""
        for name, value in QUICK_START.items():
            os.environ.setdefault(name, value)
        os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(patience)
        self._earlier_groups = set(_placement_groups())
        actor: Any = ray.remote(max_concurrency=MOST_CALLS, **on_this_node())(TaskQueue)
        self.queue = actor.remote(workers, cpus, lends_cores=not gpus)
        # Ray Train wants a folder, though we keep nothing there, and no other node needs to see it.
        self._folder = tempfile.TemporaryDirectory(
            prefix="adaptmt-train-", ignore_cleanup_errors=True
        )
        trainer = _Trainer(
            partial(_serve, self.queue, bool(gpus)),
            scaling_config=ScalingConfig(
                num_workers=workers,
                use_gpu=bool(gpus),
                resources_per_worker={"CPU": cpus, "GPU": gpus},
            ),
            backend_config=_SharedGpus(),
            run_config=RunConfig("pool", self._folder.name, failure_config=NO_RETRIES),
        )
        trainer.fit()
        self._controller = trainer.controller
        self.ended: Future = self._controller.run.remote().future()
        self.hardware: Future = self.queue.hardware.remote().future()

    def failure(self) -> BaseException:
        """Return why the pool has ended."""
        error = self.ended.exception() or ray.get(self._controller.get_result.remote()).error
        cause = getattr(error, "controller_failure", None)
        return NoRoom() if isinstance(cause, WorkerGroupStartupTimeoutError) else error

    def stop(self) -> None:
        """End the workers, and free their places."""
        for actor in (self._controller, self.queue):
            ray.kill(actor)
        for key, group in _placement_groups().items():
            # Those of a sweep's trials hold no core.
            if key not in self._earlier_groups and any(
                x.get("CPU") for x in group["bundles"].values()
            ):
                ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(key)))
        self._folder.cleanup()


def _serve(queue: Any, has_gpu: bool) -> None:
    from adaptmt.executors.worker import serve

    serve(queue, has_gpu)


class _SharedGpus(BackendConfig):
    """NCCL needs to see the node's other GPUs. Process groups are made later, for each stage."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpusBackend


class _SharedGpusBackend(Backend):
    share_cuda_visible_devices = True


class _Trainer(DataParallelTrainer):
    """Its `fit` only makes the controller. Ray's would block, and take over Ctrl-C for good."""

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        options = on_this_node() | {"runtime_env": {"env_vars": get_env_vars_to_propagate()}}
        self.controller = ray.remote(**options)(TrainController).remote(**arguments)
        return SimpleNamespace(error=None)

    def _create_default_callbacks(self) -> list[Any]:
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if type(each).__name__ not in NEEDLESS]


def _placement_groups() -> dict[str, Any]:
    """Return this job's placement groups, whose ids end with its own."""
    job, groups = ray.get_runtime_context().get_job_id(), ray.util.placement_group_table()
    return {key: x for key, x in groups.items() if key.endswith(job) and x["state"] != "REMOVED"}
