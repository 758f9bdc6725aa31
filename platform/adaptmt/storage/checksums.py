"""SHA-256 checksums, as manifests hold them."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from adaptmt.errors import DamagedError
from adaptmt.storage.paths import exists


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums_of(files: Iterable[Path], folder: Path) -> dict[str, str]:
    """Return the checksum of each file, by its path below `folder`."""
    return {each.relative_to(folder).as_posix(): checksum(each) for each in files}


def require_checksums(folder: Path, expected: Mapping[str, str], advice: str = "") -> None:
    for name, wanted in expected.items():
        if not (exists(folder / name) and checksum(folder / name) == wanted):
            raise DamagedError(f"{folder / name} is missing or fails its checksum.{advice}")
