"""Keeping a replica's memory flat. Tensors of every size, freed by many threads, leave holes."""

import ctypes
import sys
import threading
import time

M_ARENA_MAX = -8
TRIM_SECONDS = 5


def keep_the_heap_small() -> None:
    """glibc would give each thread a heap of its own, and return none of the holes."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc and hasattr(libc, "malloc_trim"):
        libc.mallopt(M_ARENA_MAX, 1)
        threading.Thread(target=_trim_for_ever, args=(libc,), daemon=True).start()


def _trim_for_ever(libc: ctypes.CDLL) -> None:
    while True:
        time.sleep(TRIM_SECONDS)
        libc.malloc_trim(0)
