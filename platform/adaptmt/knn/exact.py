"""Exact search in torch: the index of small stores, and the oracle for every other index."""

import torch
from torch import Tensor

MAX_SCORES = 2**24  # bounds the matrix of queries by keys


class ExactIndex:
    def __init__(self, keys: Tensor) -> None:
        self.keys = keys.float()
        self.norms = self.keys.square().sum(1)

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Squared L2 distances, nearest first, and the keys' ids: both [queries, k].

        With fewer than k keys, there are as many columns as keys.
        """
        distances, ids = [], []
        for chunk in queries.float().split(max(1, MAX_SCORES // max(1, len(self.keys)))):
            scores = torch.addmm(self.norms, chunk, self.keys.T, alpha=-2)
            nearest = scores.topk(min(k, len(self.keys)), largest=False)
            distances.append((nearest.values + chunk.square().sum(1, keepdim=True)).clamp(min=0))
            ids.append(nearest.indices)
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
