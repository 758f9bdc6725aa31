"""Reading weights that torch saved before version 1.6, as many of OPUS-MT's are.

torch's restricted loader refuses this format, and its other loader runs any code in the file.
The file holds five pickles: a magic number, a version, facts about the machine, the state dict, and
the keys of its storages. Then come the storages in that order, each after its length in elements.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

LENGTH_BYTES = 8
STORAGE_TYPES = {
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "LongStorage": torch.int64,
}


def is_legacy(path: Path) -> bool:
    """Files in today's format are zip archives."""
    with path.open("rb") as file:
        return file.read(2) != b"PK"


def read_legacy(path: Path) -> dict[str, Tensor]:
    """Read the tensors, and raise `UnpicklingError` if the file asks for anything else."""
    with path.open("rb") as file:
        magic = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
        if not magic.startswith(file.read(len(magic))):
            raise ValueError(f"{path.name} is not a file of torch.")
        try:
            *_, described, keys = [_Descriptions(file).load() for _ in range(4)]
        except pickle.UnpicklingError:
            if file.read(1):
                raise
            raise EOFError from None
        try:
            return _tensors(file, described, keys)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise pickle.UnpicklingError from None


class _Descriptions(pickle.Unpickler):
    """Gives the arguments of each tensor in its place, so a file can call nothing in torch."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, shape, strides, *_: (storage, shape, strides, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in STORAGE_TYPES:
                return name
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")

    def persistent_load(self, saved: Any) -> Any:
        _, storage_type, key, *_ = saved
        return key, storage_type


def _tensors(file: BinaryIO, described: dict[str, Any], keys: list[str]) -> dict[str, Tensor]:
    types = dict(storage for storage, *_ in described.values())
    storages = {key: _storage(file, STORAGE_TYPES[types[key]]) for key in keys}
    return {name: storages[key].as_strided(*view) for name, ((key, _), *view) in described.items()}


def _storage(file: Any, dtype: torch.dtype) -> Tensor:
    header = file.read(LENGTH_BYTES)
    storage = torch.empty(int.from_bytes(header, "little", signed=True), dtype=dtype)
    filled = file.readinto(storage.view(torch.uint8).numpy())
    if len(header) + filled < LENGTH_BYTES + storage.nbytes:
        raise EOFError
    return storage
