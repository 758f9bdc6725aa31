"""Making forks safe. A fork keeps only the thread that made it, and would wait for the others."""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import torch

OMP_PAUSE_SOFT = 1


def tokenise_without_threads() -> None:
    """Call this before loading a tokenizer, since nothing ends the threads that one starts."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def set_num_threads(count: int) -> None:
    """Do what torch's function does, without the lasting threads of a pool that we never use."""
    torch.set_num_threads(1)  # the first call sizes that pool, which is for mobile kernels
    torch.set_num_threads(count)


def can_fork() -> bool:
    """End the thread pools that restart by themselves, and say whether only this thread is left."""
    is_daemon = multiprocessing.current_process().daemon  # and so may have no children
    if sys.platform != "linux" or is_daemon or threading.active_count() > 1:
        return False
    _end_openmp_threads()
    if _thread_count() > 1:
        # Only a fork ends NumPy's BLAS threads, and one that does nothing but exec is safe.
        # Naming a group keeps `subprocess` from using vfork, which would leave them running.
        with suppress(OSError):
            subprocess.run(["true"], group=os.getgid(), check=False)
    return _thread_count() == 1


def _thread_count() -> int:
    return len(list(Path("/proc/self/task").iterdir()))


def _end_openmp_threads() -> None:
    if pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        pause(OMP_PAUSE_SOFT)


if sys.platform == "linux":
    # For every fork, a user's `Pool` too. Forks share the cores, so each computes in one thread.
    os.register_at_fork(before=_end_openmp_threads, after_in_child=lambda: torch.set_num_threads(1))
