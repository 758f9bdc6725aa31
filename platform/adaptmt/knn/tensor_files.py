"""Reading a datastore's safetensors files."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from adaptmt.errors import AdaptmtError


def read_tensor(path: Path, name: str) -> Tensor:
    try:
        with safe_open(path, "pt") as file:
            return file.get_tensor(name)
    except (OSError, SafetensorError) as error:
        raise AdaptmtError(f"{path} is missing or damaged: {error}") from None
