"""The workers that train one stage together. A process that joins no team trains alone."""

from torch import distributed

_group: "distributed.ProcessGroup | None" = None


def join(group: "distributed.ProcessGroup | None") -> None:
    global _group
    _group = group


def group() -> "distributed.ProcessGroup | None":
    return _group


def rank_and_size() -> tuple[int, int]:
    return (0, 1) if _group is None else (_group.rank(), _group.size())
