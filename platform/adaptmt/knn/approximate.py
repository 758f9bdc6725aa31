"""FAISS indexes: inverted lists of compressed keys, numbered in the order of the shards."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from adaptmt.errors import AdaptmtError

TRAINING_KEYS_A_LIST = 40  # FAISS asks for at least 39
MAX_SCALAR_KEYS = 1_000_000  # up to here a byte a dimension, and then 64 bytes a key
SCALAR_PROBES, PRODUCT_PROBES = 8, 32
MANY_LISTS = 4096  # adding a key compares it with every list, so beyond these they grow slower


def load_faiss() -> Any:
    try:
        import faiss
    except ImportError:
        raise AdaptmtError(
            "datastores need FAISS: install adaptmt with the extra `cpu` or `gpu`."
        ) from None
    faiss.omp_set_num_threads(torch.get_num_threads())
    return faiss


def lists_for(size: int) -> int:
    root = math.sqrt(size)
    return max(1, min(round(max(min(2 * root, MANY_LISTS), root)), size // TRAINING_KEYS_A_LIST))


def kind_for(size: int, dimensions: int, on_gpu: bool) -> str:
    """In the words of FAISS's index factory."""
    if size <= MAX_SCALAR_KEYS:
        return f"IVF{lists_for(size)},SQ8"
    # The rotation shares the variance among the code's parts. A CPU scans 4-bit parts in its
    # registers, and a GPU takes only 8-bit ones.
    codes = "PQ64np" if on_gpu else "PQ128x4fsr"
    return f"RR{128 * math.ceil(dimensions / 128)},IVF{lists_for(size)},{codes}"


def has_gpu(device: torch.device) -> bool:
    return device.type == "cuda" and load_faiss().get_num_gpus() > 0


class ApproximateIndex:
    def __init__(self, index: Any, device: torch.device) -> None:
        self._faiss = faiss = load_faiss()
        self._index, self._gpu = index, None
        lists = faiss.downcast_index(faiss.extract_index_ivf(index))
        if has_gpu(device) and not isinstance(lists, faiss.IndexIVFFastScan):
            self._gpu, options = faiss.StandardGpuResources(), faiss.GpuClonerOptions()
            options.useFloat16 = True  # or the tables of 64 parts would not fit
            self._index = faiss.index_cpu_to_gpu(self._gpu, device.index or 0, index, options)

    @classmethod
    def trained(cls, kind: str, sample: Tensor, device: torch.device) -> "ApproximateIndex":
        faiss = load_faiss()
        index = faiss.index_factory(sample.size(1), kind)
        lists = faiss.extract_index_ivf(index)
        lists.nprobe = min(PRODUCT_PROBES if "PQ" in kind else SCALAR_PROBES, lists.nlist)
        untrained = cls(index, device)
        untrained._index.train(sample.numpy())
        return untrained

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "ApproximateIndex":
        try:
            index = load_faiss().read_index(str(path))
        except RuntimeError:
            raise AdaptmtError(f"{path} is missing or damaged.") from None
        return cls(index, device)

    def save(self, path: Path) -> None:
        index = self._faiss.index_gpu_to_cpu(self._index) if self._gpu else self._index
        with path.open("wb") as file:  # given a name, FAISS only prints a failure to close it
            self._faiss.write_index(index, self._faiss.PyCallbackIOWriter(file.write))

    def add(self, keys: Tensor) -> None:
        self._index.add(keys.numpy())

    def remove(self, ids: Tensor) -> None:
        """On the CPU. The keys that are left close ranks, as they do in the shards."""
        ids = ids.sort().values
        self._index.remove_ids(ids.numpy())
        lists = self._faiss.downcast_InvertedLists(
            self._faiss.extract_index_ivf(self._index).invlists
        )
        for number in range(lists.nlist):
            if size := lists.list_size(number):
                left = torch.from_numpy(self._faiss.rev_swig_ptr(lists.get_ids(number), size))
                left -= torch.searchsorted(ids, left)
                if isinstance(lists, self._faiss.BlockInvertedLists):
                    self._blank_spare_slots(lists, number)

    def _blank_spare_slots(self, lists: Any, number: int) -> None:
        """FAISS leaves removed codes in a list's last block, and would mix new ones into them."""
        size, packer = lists.list_size(number), lists.packer
        blocks = math.ceil(size / packer.nvec)
        codes = self._faiss.rev_swig_ptr(lists.get_codes(number), blocks * packer.block_size)
        blank = torch.zeros(packer.code_size, dtype=torch.uint8).numpy()
        for slot in range(size % packer.nvec or packer.nvec, packer.nvec):
            packer.pack_1(blank, slot, codes[None, -packer.block_size :])

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """As the exact search, but a neighbour that was not found is infinitely far."""
        self._faiss.omp_set_num_threads(torch.get_num_threads())  # a fork has only one
        found = self._index.search(queries.float().cpu().numpy(), k)
        distances, ids = (torch.from_numpy(each).to(queries.device) for each in found)
        return distances.clamp(min=0).masked_fill(ids < 0, torch.inf), ids.clamp(min=0)
