"""Exact search in torch: the index of small datastores and of a GPU, and the others' oracle."""

import torch
from torch import Tensor

from adaptmt.decoding.top import largest

MAX_SCORES = {"cpu": 2**24, "cuda": 2**29}  # bounds the matrix of queries by keys


class ExactIndex:
    def __init__(self, keys: Tensor, dtype: torch.dtype = torch.float32) -> None:
        """fp16 has digits enough for unit vectors alone."""
        self.keys = keys.to(dtype)
        self._offsets = -torch.linalg.vector_norm(self.keys, dim=1).square()

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Return squared L2 distances, nearest first, and the keys' ids: both [queries, k].

        With fewer than k keys, there are as many columns as keys.
        """
        distances, ids, keys = [], [], self.keys
        at_once = max(1, MAX_SCORES[keys.device.type] // max(1, len(keys)))
        for chunk in queries.float().split(at_once):
            closeness = torch.addmm(self._offsets, chunk.to(keys.dtype), keys.T, alpha=2)
            values, nearest = largest(closeness, k)
            distances.append((chunk.square().sum(1, keepdim=True) - values).clamp(min=0))
            ids.append(nearest)
        return torch.cat(distances), torch.cat(ids)


class ExactStream:
    """The nearest keys to fixed queries, among more keys than memory holds."""

    def __init__(self, queries: Tensor, k: int) -> None:
        self._queries, self._k, self._seen = queries, k, 0
        self._distances = torch.empty(len(queries), 0)
        self.ids = torch.empty(len(queries), 0, dtype=torch.long)

    def add(self, keys: Tensor) -> None:
        distances, ids = ExactIndex(keys).search(self._queries, self._k)
        distances = torch.cat([self._distances, distances], 1)
        self._distances, best = distances.topk(min(self._k, distances.size(1)), largest=False)
        self.ids = torch.cat([self.ids, ids + self._seen], 1).gather(1, best)
        self._seen += len(keys)
