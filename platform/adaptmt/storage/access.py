"""From a path to the storage behind it."""

import os
from pathlib import Path

from adaptmt.storage.folder import Folder
from adaptmt.storage.paths import Wanted
from adaptmt.storage.places import copies_above, located


def storage_of(path: Path) -> Folder:
    if copies := copies_above(path):
        from adaptmt.storage.bucket import Bucket  # boto3 is slow to import

        return Bucket(copies)
    return Folder()


def fetched(place: str | os.PathLike[str], wanted: Wanted = bool) -> Path:
    """A local path with what is at a path or a URI, or with nothing if nothing is."""
    path = located(place)
    storage_of(path).fetch(path, wanted)
    return path


def is_stored(file: Path) -> bool:
    return bool(storage_of(file).existing([file]))


def send(*paths: Path) -> None:
    """In this order."""
    for path in paths:
        storage_of(path).send(path)
