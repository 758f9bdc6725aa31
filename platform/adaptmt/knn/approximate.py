"""FAISS search: inverted lists of keys at a byte a dimension."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from adaptmt.errors import AdaptmtError
from adaptmt.knn import shard

PROBES = 16
TRAINING_KEYS_A_LIST = 40  # FAISS asks for at least 39


def load_faiss() -> Any:
    try:
        import faiss
    except ImportError:
        raise AdaptmtError(
            "datastores need FAISS: install adaptmt with the extra `cpu` or `gpu`."
        ) from None
    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss


def build(shards: Sequence[Path], size: int, path: Path) -> None:
    """Index `size` keys, holding one shard of them at a time."""
    faiss = load_faiss()
    lists = max(1, min(round(2 * math.sqrt(size)), size // TRAINING_KEYS_A_LIST))
    generator = torch.Generator().manual_seed(0)
    sample = []
    for keys in (shard.read(each, "keys") for each in shards):
        share = math.ceil(len(keys) * lists * TRAINING_KEYS_A_LIST / size)
        sample.append(keys[torch.randperm(len(keys), generator=generator)[:share]])
    training = torch.cat(sample).float().numpy()
    index = faiss.index_factory(training.shape[1], f"IVF{lists},SQ8")
    index.nprobe = min(PROBES, lists)
    index.train(training)
    for each in shards:
        index.add(shard.read(each, "keys").float().numpy())
    faiss.write_index(index, str(path))


class ApproximateIndex:
    def __init__(self, path: Path, device: torch.device) -> None:
        faiss = load_faiss()
        try:
            self.index = faiss.read_index(str(path))
        except RuntimeError:
            raise AdaptmtError(f"{path} is missing or damaged.") from None
        if device.type == "cuda" and faiss.get_num_gpus():
            self.resources = faiss.StandardGpuResources()
            self.index = faiss.index_cpu_to_gpu(self.resources, device.index or 0, self.index)

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As the exact search, but a neighbour that was not found is infinitely far."""
        found = self.index.search(queries.float().cpu().numpy(), k)
        distances, ids = (torch.from_numpy(each).to(queries.device) for each in found)
        return distances.masked_fill(ids < 0, torch.inf), ids.clamp(min=0)
