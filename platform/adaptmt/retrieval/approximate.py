"""FAISS indexes: inverted lists of compressed keys, numbered in the order of the shards.

Each shard has a file of its keys' codes, so that an edit rewrites those of one shard alone.
"""

import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from adaptmt.errors import AdaptmtError, DamagedError
from adaptmt.retrieval.tensor_files import read_tensor, require_sound
from adaptmt.storage.files import atomic

TRAINING_KEYS_A_LIST = 40  # FAISS asks for at least 39
MAX_SCALAR_KEYS = 1_000_000  # up to here a byte a dimension, and then 64 bytes a key
SCALAR_PROBES, PRODUCT_PROBES = 8, 32
MANY_LISTS = 4096  # adding a key compares it with every list, so beyond these they grow slower


def load_faiss() -> Any:
    """On macOS, FAISS brings a second OpenMP runtime, which crashes if it starts threads."""
    if is_macos := sys.platform == "darwin":
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    try:
        import faiss
    except ImportError:
        raise AdaptmtError(
            "datastores need FAISS: install adaptmt with the extra `cpu` or `gpu`."
        ) from None
    faiss.omp_set_num_threads(1 if is_macos else torch.get_num_threads())
    return faiss


def lists_for(size: int) -> int:
    root = math.sqrt(size)
    return max(1, min(round(max(min(2 * root, MANY_LISTS), root)), size // TRAINING_KEYS_A_LIST))


def kind_for(size: int, dimensions: int, on_gpu: bool) -> str:
    """Describe the index for this many keys, in the words of FAISS's index factory."""
    if size <= MAX_SCALAR_KEYS:
        return f"IVF{lists_for(size)},SQ8"
    # The rotation shares the variance among the code's parts. A CPU scans 4-bit parts in its
    # registers, and a GPU takes only 8-bit ones.
    codes = "PQ64np" if on_gpu else "PQ128x4np"
    return f"RR{128 * math.ceil(dimensions / 128)},IVF{lists_for(size)},{codes}"


def has_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and load_faiss().get_num_gpus() > 0


class Quantizer:
    """An empty index that has been trained. It turns a key into its list's number and its code."""

    def __init__(self, index: Any) -> None:
        self._index = index

    @classmethod
    def trained(cls, kind: str, sample: Tensor, device: torch.device) -> "Quantizer":
        faiss = load_faiss()
        index = faiss.index_factory(sample.size(1), kind)
        lists = faiss.extract_index_ivf(index)
        lists.nprobe = min(PRODUCT_PROBES if "PQ" in kind else SCALAR_PROBES, lists.nlist)
        if has_gpu(device):
            resources = faiss.StandardGpuResources()
            flat = faiss.GpuIndexFlatL2(resources, lists.d)
            lists.clustering_index = flat
        index.train(sample.numpy())
        lists.clustering_index = None
        return cls(index)

    @classmethod
    def load(cls, path: Path) -> "Quantizer":
        return cls(_read_index(path))

    def save(self, path: Path) -> None:
        faiss = load_faiss()
        # Given a name, FAISS only prints a failure to close the file.
        with atomic(path) as draft, draft.open("wb") as file:
            faiss.write_index(self._index, faiss.PyCallbackIOWriter(file.write))

    def encode(self, keys: Tensor) -> Tensor:
        """Return [keys, bytes]."""
        return torch.from_numpy(self._index.sa_encode(keys.numpy()))


def _read_index(path: Path) -> Any:
    try:
        return load_faiss().read_index(str(path))
    except (MemoryError, RuntimeError):
        raise DamagedError(f"{path} is missing or damaged.") from None


class ApproximateIndex:
    def __init__(self, path: Path, codes: Iterable[Path], device: torch.device) -> None:
        """Fill the index in `path` with each shard's codes. One of format 2 is full already."""
        faiss = load_faiss()
        self._index = self._loaded = index = _read_index(path)
        lists = faiss.downcast_index(faiss.extract_index_ivf(index))
        for each in codes:
            some = read_tensor(each, "codes").numpy()
            require_sound(some.shape[1] == lists.sa_code_size(), each, "the size of a code")
            lists.add_sa_codes(some, torch.arange(len(some)).add(lists.ntotal).numpy())
        self.size = index.ntotal = lists.ntotal
        if isinstance(lists, faiss.IndexIVFPQ) and lists.pq.nbits == 4:
            # The fast scan garbles codes that are added to it, so it is made from a plain index.
            rotation = faiss.downcast_VectorTransform(index.chain.at(0))
            self._index = faiss.IndexPreTransform(rotation, fast := faiss.IndexIVFPQFastScan(lists))
            fast.nprobe = lists.nprobe
            empty = faiss.ArrayInvertedLists(lists.nlist, lists.code_size)
            empty.this.disown()
            lists.replace_invlists(empty, True)  # which frees the plain index's codes
        elif has_gpu(device) and not isinstance(lists, faiss.IndexIVFFastScan):
            self._gpu, options = faiss.StandardGpuResources(), faiss.GpuClonerOptions()
            options.useFloat16 = True  # or the tables of 64 parts would not fit
            self._index = faiss.index_cpu_to_gpu(self._gpu, device.index or 0, index, options)
            self._loaded = None

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Search as `ExactIndex` does, but a neighbour that was not found is infinitely far."""
        load_faiss()  # which sets the threads of the calling thread. A fork has only one
        found = self._index.search(queries.float().cpu().numpy(), k)
        distances, ids = (torch.from_numpy(each).to(queries.device) for each in found)
        return distances.clamp(min=0).masked_fill(ids < 0, torch.inf), ids.clamp(min=0)
