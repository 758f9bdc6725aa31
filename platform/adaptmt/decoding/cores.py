"""Sharing a CPU's cores among batches. One batch's operations are too small to split well."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextvars import ContextVar
from threading import Thread
from typing import Any

import torch

from adaptmt.decoding.forks import can_fork, set_num_threads
from adaptmt.errors import AdaptmtError

MAX_THREADS = 4  # they all share Python's lock
MAX_PROCESSES = 16  # they share the weights, but each has its own cache

# A display redraws from here, since a thread of its own would rule out forks.
after_each_batch = ContextVar[Callable[[], None]]("after_each_batch", default=lambda: None)

_inherited_work: Callable[[Any], Any]


def in_threads[Batch, Result](
    work: Callable[[Batch], Result], batches: Sequence[Batch], device: torch.device
) -> list[Result]:
    """Use threads, for work that spends its time inside a few large operations."""
    cores = torch.get_num_threads()
    at_once = min(cores, len(batches), MAX_THREADS)
    if device.type != "cpu" or at_once < 2:
        return _collected(map(work, batches))
    set_num_threads(cores // at_once)
    try:
        return _all_results(ThreadPoolExecutor(at_once), work, batches)
    finally:
        set_num_threads(cores)


def in_processes[Batch, Result](
    work: Callable[[Batch], Result], batches: Sequence[Batch], device: torch.device
) -> list[Result]:
    """Use processes, for many small operations, where threads would queue for Python's lock.

    The processes are forks, so only batches and results are copied, and side effects are lost.
    Where a fork would not be safe, threads do the work.
    """
    at_once = min(torch.get_num_threads(), len(batches), MAX_PROCESSES)
    if device.type != "cpu" or at_once < 2 or not can_fork():
        return in_threads(work, batches, device)
    pool = ProcessPoolExecutor(at_once, multiprocessing.get_context("fork"), _settle, (work,))
    try:
        return _all_results(pool, _work_on, batches)
    except BrokenProcessPool:
        raise AdaptmtError("a decoding process was killed, perhaps for lack of memory.") from None


def _all_results[Batch, Result](
    pool: Executor, work: Callable[[Batch], Result], batches: Sequence[Batch]
) -> list[Result]:
    try:
        return _collected(pool.map(work, batches))
    finally:
        pool.shutdown(cancel_futures=True)


def _collected[Result](results: Iterable[Result]) -> list[Result]:
    collected = []
    for result in results:
        collected.append(result)
        after_each_batch.get()()
    return collected


def _settle(work: Callable[[Any], Any]) -> None:
    global _inherited_work
    _inherited_work = work
    gc.freeze()  # a collection would copy every page of the parent's objects
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work_on(batch: Any) -> Any:
    return _inherited_work(batch)
