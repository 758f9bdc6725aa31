"""Sending each wave of parts to the Ray library that suits it, until the wave is done."""

import importlib
import logging
import sys
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace

from adaptmt.errors import AdaptmtError
from adaptmt.executors.cluster import Cluster
from adaptmt.executors.resources import Allocation, NoRoom, allocate, capacity
from adaptmt.experiments.errands import Dispatcher
from adaptmt.experiments.job import Resources
from adaptmt.experiments.scheduler import Wave, unfinished, work_left
from adaptmt.experiments.step import Lane, Part
from adaptmt.experiments.store import Store

FRUITLESS_TRIES = 3  # in a row, with no work gained and no node lost
LAUNCH_SECONDS = 900  # for the autoscaler to bring nodes up
SHORTAGE_SECONDS = 3600  # if it could not, the running nodes must do for this long

log = logging.getLogger(__name__)


class WorkerError(AdaptmtError):
    """A failure whose details are in Ray's log."""


class RayRunner:
    """Refuses what the cluster can never give, and an output that a node does not see."""

    def __init__(self, wanted: Resources, cluster: Cluster, store: Store) -> None:
        self._cluster, self._store, self._short_until = cluster, store, 0.0
        self._at_first = cluster.launchable or list(cluster.running().values())
        whole = allocate(wanted, self._at_first, sys.maxsize)
        self.workers = whole.workers  # the most that a wave can have
        # A job whose GPUs are taken away waits for them, and does not crawl on CPUs.
        self._wanted = replace(wanted, device="gpu" if whole.gpus else "cpu")
        self._dispatcher = Dispatcher(store, shares_disk=cluster.is_private)
        cluster.require_sight_of(store.claims.badge)

    def __call__(self, lane: Lane, wave: Wave) -> None:
        from ray.exceptions import RayTaskError

        # Ray Train and Ray Data each take a second to import, and many jobs need only one.
        library = importlib.import_module(f"adaptmt.executors.{lane.value}")
        least_left, fruitless, is_retry = work_left(wave), 0, False
        while parts := unfinished(wave):
            nodes, allocation = set(self._cluster.running()), self._allocation(parts, is_retry)
            errands = list(map(self._dispatcher.errand, parts))
            try:
                return library.run(errands, allocation)
            except NoRoom:
                self._short_until = time.monotonic() + SHORTAGE_SECONDS
                if not is_retry:
                    log.warning("The cluster has no room for all the workers yet. Still trying.")
            except Exception as error:  # those of Ray Train have no base in common with Ray's
                self._store.claims.renew()  # a lost claim would be the real cause
                cause = error.cause if isinstance(error, RayTaskError) else error
                if isinstance(cause, AdaptmtError):
                    raise cause from None
                traceback.print_exception(error)
                left, is_node_lost = work_left(wave), not nodes <= set(self._cluster.running())
                fruitless = 0 if left < least_left or is_node_lost else fruitless + 1
                least_left = min(left, least_left)
                if fruitless == FRUITLESS_TRIES:
                    words = str(error).strip().rpartition("\n")[2] or repr(error)
                    raise WorkerError(f"a worker failed: {words}") from None
                log.warning("A worker failed. Going on from what is stored.")
            is_retry = True
        return None

    def _allocation(self, parts: Sequence[Part], is_retry: bool) -> Allocation:
        """On the nodes that run, unless the autoscaler may add more."""
        cluster, device = self._cluster, self._wanted.device
        running = list(cluster.running().values())
        may_grow = cluster.launchable and not is_retry and time.monotonic() > self._short_until
        awaits_nodes = may_grow or not capacity(device, running)
        nodes = self._at_first if awaits_nodes else running
        workers = self._wanted.workers and min(self._wanted.workers, capacity(device, nodes))
        most = sum(part.workers for part in parts)
        allocation = allocate(replace(self._wanted, workers=workers), nodes, most)
        if awaits_nodes and cluster.launchable:
            return replace(allocation, patience=LAUNCH_SECONDS)
        return allocation
