"""Exact search in torch: the index of small stores, and the oracle for every other index."""

import torch
from torch import Tensor

MAX_SCORES = 2**24  # bounds the matrix of queries by keys


class ExactIndex:
    def __init__(self, keys: Tensor) -> None:
        self.keys = keys.float()
        self.norms = self.keys.square().sum(1)

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Squared L2 distances, nearest first, and the keys' ids: both [queries, k]."""
        distances, ids = [], []
        for chunk in queries.float().split(max(1, MAX_SCORES // len(self.keys))):
            scores = torch.addmm(self.norms, chunk, self.keys.T, alpha=-2)
            nearest = scores.topk(min(k, len(self.keys)), largest=False)
            distances.append((nearest.values + chunk.square().sum(1, keepdim=True)).clamp(min=0))
            ids.append(nearest.indices)
        return torch.cat(distances), torch.cat(ids)
