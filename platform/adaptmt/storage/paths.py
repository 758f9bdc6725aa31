"""Asking what is at a path, without taking a fault of the disk for absence.

pathlib's `exists`, `is_file`, `is_dir`, `glob` and `walk` answer that nothing is there after any
`OSError`. A caller that acted on that answer would delete or overwrite what it could not see. Here
only "not found" means absent, and every other error is raised.
"""

import os
import stat
from collections.abc import Callable
from pathlib import Path

NOT_FOUND = FileNotFoundError, NotADirectoryError

Wanted = Callable[[Path], bool]


def exists(path: Path) -> bool:
    return _status(path) is not None


def is_file(path: Path) -> bool:
    return (status := _status(path)) is not None and stat.S_ISREG(status.st_mode)


def is_dir(path: Path) -> bool:
    return (status := _status(path)) is not None and stat.S_ISDIR(status.st_mode)


def nearest_folder(path: Path) -> Path:
    """Return the path, or else the closest of its parents that exists."""
    return next(each for each in (path.resolve(), *path.resolve().parents) if exists(each))


def children(folder: Path, pattern: str = "*") -> list[Path]:
    """Return the entries of a folder whose names match, in order. An absent folder has none."""
    try:
        return sorted(each for each in folder.iterdir() if each.match(pattern))
    except NOT_FOUND:
        return []


def file_sizes(path: Path, wanted: Wanted = bool) -> dict[Path, int]:
    """Return the size in bytes of a file, or of each wanted file below a folder, in order.

    Unwanted folders and links to folders are not entered. Others may be deleting files meanwhile.
    """
    if (status := _status(path)) and stat.S_ISREG(status.st_mode):
        return {path: status.st_size}
    sizes: dict[Path, int] = {}
    for each in filter(wanted, children(path)):
        if not (_is_link(each) and is_dir(each)):
            sizes |= file_sizes(each, wanted)
    return sizes


def _is_link(path: Path) -> bool:
    status = _status(path, follow_symlinks=False)
    return status is not None and stat.S_ISLNK(status.st_mode)


def _status(path: Path, follow_symlinks: bool = True) -> os.stat_result | None:
    try:
        return path.stat(follow_symlinks=follow_symlinks)
    except (*NOT_FOUND, ValueError):  # no file has a NUL in its name
        return None
