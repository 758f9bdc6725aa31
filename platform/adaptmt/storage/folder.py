"""Storage in a folder that every node sees."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from filelock import FileLock

from adaptmt.storage import files
from adaptmt.storage.paths import Wanted, exists, file_sizes


def within(paths: Iterable[Path]) -> Wanted:
    wanted = set(paths)
    return lambda file: not wanted.isdisjoint((file, *file.parents))


class Folder:
    """In every method a path is a file, or a folder with all that is below it."""

    poll_seconds = 0.5  # between two looks at what other processes write

    def sizes(self, path: Path, wanted: Wanted = bool) -> dict[Path, int]:
        """Return the size of each wanted file. The folders above it must be wanted too."""
        return file_sizes(path, wanted)

    def existing(self, paths: Collection[Path]) -> set[Path]:
        """Of files."""
        return set(filter(exists, paths))

    def fetch(self, path: Path, wanted: Wanted = bool) -> None:
        """Make `path` hold what is stored, as far as it is wanted, and nothing else."""

    def survey(self, path: Path, wanted: Wanted) -> Callable[[Path], dict[Path, int]]:
        """`sizes` for the folders in `path`, as of now or later. Their wanted files are at hand."""
        return self.sizes

    def send(self, path: Path) -> None:
        """Store what `path` holds, so that it outlives this machine."""
        for each in file_sizes(path):
            with files.full_disk_named(each), each.open("r+b") as file:
                os.fsync(file)

    def remove(self, *paths: Path) -> None:
        for path in paths:
            files.remove(path)

    def remove_drafts(self, path: Path) -> None:
        """Delete what killed workers left half written."""
        for folder, folders, names in path.walk():
            for name in filter(files.is_draft, map(Path, folders + names)):
                files.remove(folder / name)

    def change(self, path: Path, changed: Callable[[bytes], bytes]) -> None:
        """Replace a small file, with no other change in between. `changed` may be called again."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            old = path.read_bytes() if exists(path) else b""
            if (new := changed(old)) != old:
                with files.atomic(path) as draft:
                    draft.write_bytes(new)
