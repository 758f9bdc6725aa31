"""Back-translation and key extraction, sharded over a pool of Ray Data actors."""

import pickle

import ray.data

from adaptmt.errors import AdaptmtError
from adaptmt.executors.resources import Allocation
from adaptmt.experiments.errands import Errand

RETRIES = 3  # Ray's default would restart a crashing actor for ever


class ShardWorker:
    """Writes each shard to the store itself, so keys never pass through the object store."""

    def __init__(self, allocation: Allocation) -> None:
        allocation.adopt()

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        try:
            pickle.loads(row["errand"]).run()
        except AdaptmtError as error:  # which Ray Data would wrap in one of its own
            return {"error": pickle.dumps(error)}
        return {"error": b""}


def run(errands: list[Errand], allocation: Allocation) -> None:
    ray.data.DataContext.get_current().enable_progress_bars = False
    rows = [{"errand": pickle.dumps(each)} for each in errands]
    pool = ray.data.ActorPoolStrategy(
        min_size=1,
        initial_size=allocation.workers,
        max_size=allocation.workers,
        max_tasks_in_flight_per_actor=1,
    )
    shards = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
        ShardWorker,
        fn_constructor_args=(allocation,),
        compute=pool,
        num_cpus=allocation.cpus,
        num_gpus=allocation.gpus,
        ray_remote_args_fn=lambda: {"max_restarts": RETRIES, "max_task_retries": RETRIES},
    )
    for batch in shards.iter_batches(batch_size=None, prefetch_batches=0):
        for error in filter(None, batch["error"]):
            raise pickle.loads(error)
