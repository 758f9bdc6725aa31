"""Running a job's tasks on a pool of workers, and starting another pool if that one fails."""

import logging
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from adaptmt.errors import AdaptmtError, WorkerError
from adaptmt.executors.cluster import Cluster, raise_our_error_in
from adaptmt.executors.data import Sharder
from adaptmt.executors.pool import NoRoom, Pool
from adaptmt.executors.queue import Demand
from adaptmt.executors.resources import Allocation, allocate, capacity
from adaptmt.runs.job import Resources
from adaptmt.workflow.scheduler import Submission

FRUITLESS_TRIES = 3  # in a row, with no work gained and no node lost
PLACING_SECONDS, LAUNCH_SECONDS = 30, 900  # on running nodes, and for the autoscaler to add some
SHORTAGE_SECONDS = 3600  # if it could not, the running nodes must do for this long
REGROWING_SECONDS = 600  # a pool that is older is replaced if a larger one can be had

log = logging.getLogger(__name__)


class RayExecutor:
    def __init__(self, wanted: Resources, cluster: Cluster) -> None:
        """Refuse what the cluster can never give, and start the workers without waiting."""
        self._cluster, self._short_until = cluster, 0.0
        self._at_first = cluster.launchable or list(cluster.running().values())
        whole = allocate(wanted, self._at_first)
        self.workers = whole.workers
        # A job whose GPUs are taken away waits for them, and does not crawl on CPUs.
        self._wanted = replace(wanted, device="gpu" if whole.gpus else "cpu")
        self._submissions: dict[str, Submission] = {}
        self._futures: dict[str, Future] = {}
        self.progress: dict[str, tuple[int, str]] = {}  # as the queue has it
        self._furthest, self._has_gained, self._fruitless = dict[str, int](), False, 0
        self._pool: Pool | None = None
        self._start(is_retry=False)

    def hardware(self) -> list[dict[str, Any]]:
        """Wait for the workers, and return what each runs on."""
        while True:
            pool = self._pool or self._start(is_retry=False)
            wait([pool.hardware, pool.ended], return_when=FIRST_COMPLETED)
            if pool.hardware.done() and not pool.hardware.exception():
                return pool.hardware.result()
            self._recover(pool.failure())

    def submit(self, submissions: Sequence[Submission]) -> None:
        self._submissions |= {each.name: each for each in submissions}
        self._send()

    def wait(self, seconds: float) -> dict[str, AdaptmtError | None]:
        pool = self._pool or self._start(is_retry=False)
        wait([pool.ended, *self._futures.values()], seconds, FIRST_COMPLETED)
        done = {name: each for name, each in self._futures.items() if each.done()}
        ended = {name: each.result() for name, each in done.items() if not each.exception()}
        for name in ended:
            del self._submissions[name], self._futures[name]
        self._note_progress(pool, bool(ended))
        if ended:
            is_old = time.monotonic() - self._started > REGROWING_SECONDS
            if is_old and self._allocation(is_retry=False)[0].workers > self._allocated.workers:
                self.close()
                self._send()
        elif pool.ended.done() or done:
            errors = filter(None, (each.exception() for each in done.values()))
            self._recover(pool.failure() if pool.ended.done() else next(errors))
            self._send()
        return ended

    def stand_down(self) -> None:
        if not self._cluster.is_private:
            self.close()

    def close(self) -> None:
        if self._pool:
            self._pool.stop()
            self._sharder.close()
        self._pool, self._futures = None, {}

    def _start(self, is_retry: bool) -> Pool:
        self._allocated, patience = self._allocation(is_retry)
        self._nodes, self._started = set(self._cluster.running()), time.monotonic()
        self._pool = Pool(*self._allocated, patience)
        self._sharder = Sharder(self._pool.queue, self._allocated.workers)
        return self._pool

    def _send(self) -> None:
        """Hand the pool the steps that it does not have. A task with a receipt returns at once."""
        self.hardware()
        queue: Any = self._pool and self._pool.queue
        new = [each for name, each in self._submissions.items() if name not in self._futures]
        payloads = {x.name: [[ray.put(y)] for y in x.tasks if not y.task.rows] for x in new}
        for each in new:
            if payloads[each.name]:
                future = queue.run.remote(self._demand(each), payloads[each.name]).future()
            else:
                future = self._sharder.submit(self._demand(each), each.tasks)
            self._futures[each.name] = future

    def _demand(self, submission: Submission) -> Demand:
        if not submission.rivals:
            return Demand(submission.name, submission.priority)
        share = max(self._allocated.workers // submission.rivals, 1)
        size = min(share, submission.tasks[0].task.workers)
        return Demand(
            submission.name, submission.priority, size, size if self._allocated.gpus else share
        )

    def _note_progress(self, pool: Pool, has_ended_steps: bool) -> None:
        with suppress(ray.exceptions.RayError):
            self.progress = ray.get(pool.queue.progress.remote(list(self._submissions)))
        further = {k: x for k, (x, _) in self.progress.items() if x > self._furthest.get(k, 0)}
        self._furthest |= further
        self._has_gained |= has_ended_steps or bool(further)

    def _recover(self, error: BaseException) -> None:
        self.close()
        raise_our_error_in(error)
        if isinstance(error, NoRoom):
            if time.monotonic() > self._short_until:
                log.warning("The cluster has no room for all the workers yet. Still trying.")
            self._short_until = time.monotonic() + SHORTAGE_SECONDS
        else:
            traceback.print_exception(error)
            is_node_lost = not self._nodes <= set(self._cluster.running())
            self._fruitless = 0 if self._has_gained or is_node_lost else self._fruitless + 1
            self._has_gained = False
            if self._fruitless == FRUITLESS_TRIES:
                words = str(error).strip().rpartition("\n")[2] or repr(error)
                raise WorkerError(f"a worker failed: {words}") from None
            log.warning("A worker failed. Going on from what is stored.")
        self._start(is_retry=True)

    def _allocation(self, is_retry: bool) -> tuple[Allocation, float]:
        """Use the nodes that run, unless the autoscaler may add more. Also return the patience."""
        cluster, device = self._cluster, self._wanted.device
        running = list(cluster.running().values())
        may_grow = cluster.launchable and not is_retry and time.monotonic() > self._short_until
        awaits_nodes = may_grow or not capacity(device, running)
        nodes = self._at_first if awaits_nodes else running
        workers = self._wanted.workers and min(self._wanted.workers, capacity(device, nodes))
        patience = LAUNCH_SECONDS if awaits_nodes and cluster.launchable else PLACING_SECONDS
        return allocate(replace(self._wanted, workers=workers), nodes), patience
