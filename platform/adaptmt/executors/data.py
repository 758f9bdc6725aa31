"""Back-translation and key extraction: Ray Data shards rows of text over the pool's actors.

Those actors have their models loaded already, which a pool of Ray Data's own would have to repeat.
"""

import os
import pickle
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import pyarrow as pa
import ray

from adaptmt.executors.pool import on_this_node
from adaptmt.executors.queue import Demand
from adaptmt.workflow.task import LeasedTask, Rows


class _Step(NamedTuple):
    demand: Demand
    tasks: Sequence[LeasedTask]
    ended: Future


class Sharder:
    """It runs one pipeline at a time, over all the steps that have gathered meanwhile."""

    def __init__(self, queue: Any, workers: int) -> None:
        self._queue, self._workers = queue, workers
        self._waiting, self._thread = SimpleQueue[_Step](), ThreadPoolExecutor(1)

    def submit(self, demand: Demand, tasks: Sequence[LeasedTask]) -> Future:
        """The future gives None, or the error of a task."""
        self._waiting.put(step := _Step(demand, tasks, Future()))
        self._thread.submit(self._run_waiting)
        return step.ended

    def close(self) -> None:
        """Wait for the pipeline, which ends once the queue has been killed."""
        self._thread.shutdown(cancel_futures=True)

    def _run_waiting(self) -> None:
        import ray.data  # noqa: F401  (more steps arrive during this second)

        steps = []
        with suppress(Empty):
            while True:
                steps.append(self._waiting.get_nowait())
        try:
            if steps:
                self._run(steps)
        except Exception as error:
            for step in (each for each in steps if not each.ended.done()):
                step.ended.set_exception(error)

    def _run(self, steps: list[_Step]) -> None:
        shards = [(step, task) for step in steps for task in step.tasks]
        columns = dict.fromkeys((name for _, x in shards for name in x.task.rows), pa.string())
        blocks = [_block(n, task.task.rows, columns) for n, (_, task) in enumerate(shards)]
        bare = [(x.demand, ray.put(replace(y, task=replace(y.task, rows={})))) for x, y in shards]
        os.environ.setdefault("RAY_DATA_USAGE_DISABLED", "1")  # which would start another process
        ray.data.DataContext.get_current().enable_progress_bars = False
        results = ray.data.from_blocks(blocks).map_batches(
            _on_an_actor,
            fn_args=(self._queue, bare),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=self._workers),
            **on_this_node(),
        )
        left = Counter(step.demand.step for step, _ in shards)
        for batch in results.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for row in batch.to_pylist():
                step, error = shards[row["shard"]][0], pickle.loads(row["error"])
                left[step.demand.step] -= 1
                if (error or not left[step.demand.step]) and not step.ended.done():
                    step.ended.set_result(error)


def _block(number: int, rows: Rows, columns: dict[str, Any]) -> pa.Table:
    """All blocks need the same columns, so one that a shard lacks is null."""
    count = len(next(iter(rows.values())))
    filled = {name: rows.get(name, [None] * count) for name in columns}
    return pa.table(filled, pa.schema(columns)).append_column("shard", pa.repeat(number, count))


def _on_an_actor(block: pa.Table, queue: Any, tasks: list[tuple[Demand, Any]]) -> pa.Table:
    """The actor writes the shard to the artifact store, so keys never pass through Ray."""
    demand, task = tasks[number := block["shard"][0].as_py()]
    text = [name for name in block.column_names if name != "shard" and not block[name].null_count]
    error = ray.get(queue.run_shard.remote(demand, number, [task], block.select(text).to_pydict()))
    return pa.table({"shard": [number], "error": [pickle.dumps(error)]})
