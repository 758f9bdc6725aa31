"""Running ours and a peer in turn, each in a process of its own, and comparing them."""

import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any, Self

import torch

from adaptmt.decoding.forks import set_num_threads

SAMPLE_SECONDS = 1.0

_contender: Any = None  # in a side's own process


def cores() -> int:
    """Those that this process may use: `taskset` limits both sides alike."""
    return len(os.sched_getaffinity(0))


@dataclass
class Tally:
    """What one side needed for one kind of work."""

    name: str
    seconds: float = 0.0
    peak_bytes: int = 0
    bleu: list[float] = field(default_factory=list)


class Side:
    """Holds `contender(*arguments)`, whose making is not timed."""

    def __init__(self, contender: Callable[..., Any], *arguments: Any) -> None:
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._pool.submit(_make, contender, arguments).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def call(self, tally: Tally | None, method: str, *arguments: Any) -> Any:
        """Without a tally, the call is preparation."""
        running, shared = self._pool.submit(_call, method, arguments), 0
        while wait([running], SAMPLE_SECONDS).not_done:
            shared = max(shared, bytes_with_forks(self._pid))
        result, seconds, peak = running.result()
        if tally:
            tally.seconds += seconds
            tally.peak_bytes = max(tally.peak_bytes, peak, shared)
        return result


def compare(title: str, amount: int, unit: str, tallies: Sequence[Tally]) -> None:
    """Each ratio is a side's speed over that of the first."""
    print(f"\n{title}: {amount:,} {unit}")
    print(f"  {'':34}{'seconds':>8}{unit + '/s':>14}{'ratio':>7}{'peak GB':>9}{'BLEU':>7}")
    for each in tallies:
        quality = f"{fmean(each.bleu):7.2f}" if each.bleu else ""
        if len(each.bleu) > 1:
            quality += f"  ({', '.join(f'{bleu:.1f}' for bleu in each.bleu)})"
        speed = f"{amount / each.seconds:14,.4g}{tallies[0].seconds / each.seconds:7.2f}"
        memory = f"{each.peak_bytes / 1e9:9.2f}" if each.peak_bytes else " " * 9
        print(f"  {each.name:34}{each.seconds:8.1f}{speed}{memory}{quality}", flush=True)


def medians(runs: Sequence[Sequence[Tally]]) -> list[Tally]:
    """Return each side's tally with the median time of several runs."""
    return [
        replace(side[0], seconds=median(each.seconds for each in side))
        for side in zip(*runs, strict=True)
    ]


def _make(contender: Callable[..., Any], arguments: Sequence[Any]) -> int:
    global _contender
    set_num_threads(cores())
    _contender = contender(*arguments)
    return os.getpid()


def _call(method: str, arguments: Sequence[Any]) -> tuple[Any, float, int]:
    if on_gpu := torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    else:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    started = time.perf_counter()
    result = getattr(_contender, method)(*arguments)
    if on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    peak = torch.cuda.max_memory_allocated() if on_gpu else _bytes_in("/proc/self/status", "VmHWM:")
    return result, seconds, peak


def bytes_with_forks(pid: int) -> int:
    """Of a process that has forked, counting shared pages once. Otherwise 0."""
    try:
        forks = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return sum(_bytes_in(f"/proc/{x}/smaps_rollup", "Pss:") for x in [pid, *forks] if forks)
    except (OSError, IndexError):  # a fork has just ended
        return 0


def _bytes_in(file: str, label: str) -> int:
    return 1024 * int(Path(file).read_text().partition(label)[2].split()[0])
