"""The state of an unfinished stage."""

import errno
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from adaptmt.models.network import Network
from adaptmt.storage.files import atomic
from adaptmt.storage.location import Location
from adaptmt.storage.paths import exists
from adaptmt.training.fsdp import gathered, local, own_part, rank_and_workers

History = list[dict[str, float]]  # a row for each finished step

log = logging.getLogger(__name__)


def save(
    file: Location,
    network: Network,
    optimizer: torch.optim.Optimizer,
    history: History,
    best: list[Tensor],
) -> None:
    """`best` holds the weights of the best check so far, if the stage stops early.

    Every worker calls this, and the first one writes. The file has whole tensors, so any number of
    workers can go on from it.
    """
    weights = {name: local(each).detach() for name, each in network.trained.items()}
    weights, moments, best = _converted(gathered, network, weights, optimizer.state_dict(), best)
    if rank_and_workers()[0] == 0:
        # Given a path, torch would not say why a write failed.
        with atomic(file.local) as draft, draft.open("wb") as writer:
            torch.save([weights, moments, history, *best], writer)
        file.upload()


def restore(
    file: Location,
    network: Network,
    optimizer: torch.optim.Optimizer,
    best: list[Tensor],
    most: int,
) -> History:
    """Load the checkpoint, if there is a sound one of at most `most` steps, and return those."""
    try:
        if not (exists(path := file.fetch()) and _is_sound(path)):
            return []
        weights, moments, history, *stored_best = torch.load(
            path, map_location="cpu", weights_only=True
        )
    except (OSError, RuntimeError, pickle.UnpicklingError) as error:
        # Starting again would overwrite a checkpoint that the next try may well read.
        raise OSError(f"cannot read the checkpoint {file}: {error}") from None
    if len(history) > most:
        return []
    weights, moments, best[:] = _converted(own_part, network, weights, moments, stored_best)
    for name, each in network.trained.items():
        local(each).detach().copy_(weights[name])
    optimizer.load_state_dict(moments)
    return history


def _converted(
    convert: Callable[[Tensor, Tensor], Tensor],
    network: Network,
    weights: dict[str, Tensor],
    moments: dict[str, Any],
    best: list[Tensor],
) -> tuple[dict[str, Tensor], dict[str, Any], list[Tensor]]:
    """Call `convert` on every tensor, with the parameter to which it belongs."""
    trained, parameters = network.trained, list(network.parameters())
    state = {
        number: {key: convert(each, parameters[number]) for key, each in tensors.items()}
        for number, tensors in moments["state"].items()
    }
    weights = {name: convert(weights[name], each) for name, each in trained.items()}
    return weights, moments | {"state": state}, [*map(convert, best, trained.values())]


def _is_sound(path: Path) -> bool:
    """Check the checksums, which torch does not read. A fault of the disk is raised."""
    try:
        with ZipFile(path) as archive:
            if name := archive.testzip():
                raise BadZipFile(f"{name} fails its checksum")
    except (BadZipFile, EOFError, OSError, RuntimeError, UnicodeError) as error:
        # zipfile reports some failed reads as damage, and a damaged offset as an invalid seek.
        cause = error.__context__ if isinstance(error, BadZipFile) else error
        if isinstance(cause, OSError) and cause.errno != errno.EINVAL:
            raise cause from None
        log.warning("%s is damaged, so its stage starts again: %s", path, error)
        return False
    return True
