"""Storage in a folder that every node sees."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from adaptmt import files

Wanted = Callable[[Path], bool]


def within(paths: Iterable[Path]) -> Wanted:
    wanted = set(paths)
    return lambda file: not wanted.isdisjoint((file, *file.parents))


class Folder:
    """In every method a path is a file, or a folder with all that is below it."""

    poll_seconds = 0.5  # between two looks at what other processes write

    def sizes(self, path: Path) -> dict[Path, int]:
        found = {}
        for each in files.below(path):
            with suppress(FileNotFoundError):  # a draft that has just been renamed
                found[each] = each.stat().st_size
        return found

    def existing(self, paths: Collection[Path]) -> set[Path]:
        """Of files."""
        return set(filter(Path.exists, paths))

    def fetch(self, path: Path, wanted: Wanted = bool) -> None:
        """Make `path` hold what is stored, as far as it is wanted, and nothing else."""

    def survey(self, path: Path, wanted: Wanted) -> Callable[[Path], dict[Path, int]]:
        """`sizes` for the folders in `path`, as of now or later. Their wanted files are at hand."""
        return self.sizes

    def send(self, path: Path) -> None:
        """Store what `path` holds, so that it outlives this machine."""
        for each in files.below(path):
            with files.full_disk_named(each), each.open("r+b") as file:
                os.fsync(file)

    def remove(self, *paths: Path) -> None:
        for path in paths:
            files.remove(path)

    def change(self, path: Path, changed: Callable[[bytes], bytes]) -> None:
        """Replace a small file, with no other change in between. `changed` may be called again."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            old = path.read_bytes() if path.exists() else b""
            if (new := changed(old)) != old:
                with files.atomic(path) as draft:
                    draft.write_bytes(new)
