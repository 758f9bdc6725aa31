"""Sharing a CPU's cores among batches. One batch's operations are too small to split well."""

import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from threading import Thread
from typing import Any

import torch

from adaptmt.errors import AdaptmtError

MAX_THREADS = 4  # they all share Python's lock
MAX_PROCESSES = 16  # they share the weights, but each has its own cache

_inherited_work: Callable[[Any], Any]
_may_fork = sys.platform == "linux"


def forbid_forks() -> None:
    """For a process whose other threads may hold locks that a fork would wait on for ever."""
    global _may_fork
    _may_fork = False


def in_threads[Batch, Result](
    work: Callable[[Batch], Result], batches: Sequence[Batch], device: torch.device
) -> list[Result]:
    """For work that spends its time inside a few large operations."""
    cores = torch.get_num_threads()
    at_once = min(cores, len(batches), MAX_THREADS)
    if device.type != "cpu" or at_once < 2:
        return [work(batch) for batch in batches]
    torch.set_num_threads(cores // at_once)
    try:
        return _all_results(ThreadPoolExecutor(at_once), work, batches)
    finally:
        torch.set_num_threads(cores)


def in_processes[Batch, Result](
    work: Callable[[Batch], Result], batches: Sequence[Batch], device: torch.device
) -> list[Result]:
    """For work of many small operations, where threads would queue for Python's lock.

    The processes are forks, so only batches and results are copied, and side effects are lost.
    """
    at_once = min(torch.get_num_threads(), len(batches), MAX_PROCESSES)
    can_fork = _may_fork and not multiprocessing.current_process().daemon
    if device.type != "cpu" or at_once < 2 or not can_fork:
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
        return list(pool.map(work, batches))
    finally:
        pool.shutdown(cancel_futures=True)


def _settle(work: Callable[[Any], Any]) -> None:
    global _inherited_work
    _inherited_work = work
    torch.set_num_threads(1)  # OpenMP's other threads do not survive a fork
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
