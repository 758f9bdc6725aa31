"""A datastore's safetensors files, each with a CRC-32 of every tensor in its metadata."""

import json
import mmap
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from adaptmt.errors import DamagedError
from adaptmt.storage.files import atomic

CHECKSUMS = "crc32"
# A datastore can have more shards than a process can have open files.
CAN_CLOSE_MAPPED = sys.version_info >= (3, 13) and sys.platform != "win32"
WITHOUT_DESCRIPTOR: dict[str, Any] = {"trackfd": False} if CAN_CLOSE_MAPPED else {}


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], other_checksums: dict[str, int] | None = None
) -> None:
    plain = {name: each.cpu().contiguous() for name, each in tensors.items()}
    checksums = {name: zlib.crc32(each.numpy()) for name, each in plain.items()}
    with atomic(path) as draft:
        save_file(plain, draft, {CHECKSUMS: json.dumps(checksums | (other_checksums or {}))})


def read_tensor(path: Path, name: str, verify: bool = True) -> Tensor:
    """Map a tensor into memory. Verifying it reads all of it, if the file has checksums."""
    with _opened(path) as file:
        tensor: Tensor = file.get_tensor(name)
    if verify and (expected := read_checksum(path, name)) is not None:
        require_sound(zlib.crc32(tensor.numpy()) == expected, path, f"the checksum of {name}")
    return tensor


def read_checksum(path: Path, name: str) -> int | None:
    """Return None for a file of format 2, which has no checksums."""
    with _opened(path) as file:
        metadata = file.metadata()
        return json.loads(metadata[CHECKSUMS])[name] if metadata else None


def map_half_floats(path: Path, name: str) -> NDArray[np.float16]:
    """Map a matrix read-only. torch's mappings are writable, and so count as allocated memory."""
    with _opened(path) as checked, path.open("rb") as file:
        shape, size = checked.get_slice(name).get_shape(), int.from_bytes(file.read(8), "little")
        start = 8 + size + json.loads(file.read(size))[name]["data_offsets"][0]
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, **WITHOUT_DESCRIPTOR)
        return np.ndarray(shape, np.float16, mapped, start)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (KeyError, OSError, SafetensorError, ValueError) as error:
        raise DamagedError(f"{path} is missing or damaged: {error}") from None


def require_sound(condition: object, path: Path, what: str) -> None:
    if not condition:
        raise DamagedError(f"{path} is damaged: {what} is wrong.")
