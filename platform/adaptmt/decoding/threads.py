"""Sharing a CPU's cores among batches."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Batch = TypeVar("Batch")
Result = TypeVar("Result")

MAX_BATCHES_AT_ONCE = 4  # each has its own cache, and all share Python's lock


def side_by_side(
    work: Callable[[Batch], Result], batches: Sequence[Batch], device: torch.device
) -> list[Result]:
    """A decoding step's operations are too small to split well, so cores take whole batches."""
    cores = torch.get_num_threads()
    at_once = min(cores, len(batches), MAX_BATCHES_AT_ONCE)
    if device.type != "cpu" or at_once < 2:
        return [work(batch) for batch in batches]
    torch.set_num_threads(cores // at_once)
    pool = ThreadPoolExecutor(at_once)
    try:
        return list(pool.map(work, batches))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
