"""The state of an unfinished stage."""

import logging
import pickle
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import torch
from torch import nn

from adaptmt.files import atomic
from adaptmt.storage.access import send

History = list[dict[str, float]]  # a row for each finished step

log = logging.getLogger(__name__)


def save(
    path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, history: History
) -> None:
    # Given a path, torch would not say why a write failed.
    with atomic(path) as draft, draft.open("wb") as file:
        torch.save([network.state_dict(), optimizer.state_dict(), history], file)
    send(path)


def restore(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, most: int) -> History:
    """Load the checkpoint, if there is a sound one of at most `most` steps, and return those."""
    if not path.exists():
        return []
    try:
        with ZipFile(path) as archive:  # torch itself reads no checksums
            if name := archive.testzip():
                raise BadZipFile(f"{name} fails its checksum")
        weights, moments, history = torch.load(path, map_location="cpu", weights_only=True)
    except (BadZipFile, EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        log.warning("%s is damaged, so its stage starts again: %s", path, error)
        return []
    if len(history) > most:
        return []
    network.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    return history
