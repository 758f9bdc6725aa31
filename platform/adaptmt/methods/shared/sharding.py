"""Cutting text into shards for workers."""

import math
from collections.abc import Sequence

# Small sets are cut finely enough to share out, and large ones coarsely enough to fill a GPU.
PREFERRED_SHARDS, MIN_LINES, MAX_LINES = 16, 128, 4096


def shards(lines: Sequence[str]) -> list[list[int]]:
    """Group the indexes of lines by length, longest first, with about equal text in each shard."""
    per_shard = min(max(len(lines) / PREFERRED_SHARDS, MIN_LINES), MAX_LINES)
    count = math.ceil(len(lines) / per_shard)
    total, seen = sum(len(line) + 1 for line in lines), 0
    found: list[list[int]] = [[] for _ in range(count)]
    for index in sorted(range(len(lines)), key=lambda i: -len(lines[i])):
        found[seen * count // total].append(index)
        seen += len(lines[index]) + 1
    return [shard for shard in found if shard]
