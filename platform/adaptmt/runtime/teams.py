"""Sharing workers among stages.

A stage gives the same weights on any number of workers, and one that has a worker to itself wastes
no time exchanging gradients. So workers team up only when there are more of them than stages.
"""

from collections.abc import Sequence
from typing import NamedTuple

from adaptmt.experiments.step import Part


class Team(NamedTuple):
    ranks: list[int]
    parts: list[Part]  # trained in turn


def teams_for(parts: Sequence[Part], workers: int) -> list[Team]:
    """Every worker gets a team, so there must be no more than the parts can use together."""
    teams = [Team([rank], []) for rank in range(min(workers, len(parts)))]
    for part in sorted(parts, key=_work, reverse=True):
        min(teams, key=_load).parts.append(part)
    sizes = [1] * len(teams)
    for _ in range(workers - len(teams)):
        growing = [n for n, team in enumerate(teams) if sizes[n] < team.parts[0].workers]
        sizes[max(growing, key=lambda n: _load(teams[n]) / sizes[n])] += 1
    # Neighbouring ranks share a node, where gradients travel fastest.
    return [
        Team(list(range(sum(sizes[:n]), sum(sizes[: n + 1]))), team.parts)
        for n, team in enumerate(teams)
    ]


def _work(part: Part) -> int:
    return part.size * part.workers  # steps, times the batches in each


def _load(team: Team) -> int:
    return sum(map(_work, team.parts))
