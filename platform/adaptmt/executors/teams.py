"""Sharing workers among stages.

A stage gives the same weights on any number of workers, and one that has a worker to itself wastes
no time exchanging gradients. So workers team up only when there are more of them than stages.
"""

from collections.abc import Sequence
from itertools import count, islice
from typing import NamedTuple

from adaptmt.experiments.errands import Errand


class Team(NamedTuple):
    ranks: list[int]
    parts: list[Errand]  # trained in turn


def teams_for(parts: Sequence[Errand], workers: int) -> list[Team]:
    """Every worker gets a team, so there must be no more than the parts can use together."""
    queues: list[list[Errand]] = [[] for _ in range(min(workers, len(parts)))]
    for part in sorted(parts, key=_work, reverse=True):
        min(queues, key=_load).append(part)
    sizes = [1] * len(queues)
    for _ in range(workers - len(queues)):
        growing = [n for n, queue in enumerate(queues) if sizes[n] < queue[0].workers]
        sizes[max(growing, key=lambda n: _load(queues[n]) / sizes[n])] += 1
    ranks = count()  # neighbouring ranks share a node, where gradients travel fastest
    return [Team(list(islice(ranks, n)), queue) for n, queue in zip(sizes, queues, strict=True)]


def _work(part: Errand) -> int:
    return part.size * part.workers  # steps, times the batches in each


def _load(queue: list[Errand]) -> int:
    return sum(map(_work, queue))
