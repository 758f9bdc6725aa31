"""Explicit references to stored files, which mean the same on every node."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from filelock import FileLock

from adaptmt.errors import require
from adaptmt.storage import files
from adaptmt.storage.paths import Wanted, exists, file_sizes

Sizes = dict[Path, int]


@dataclass(frozen=True)
class Location:
    """A file or a folder on a disk. `S3Location` offers the same for a bucket.

    Code reads what `fetch` returns. It writes to `local`, and then calls `upload`.
    """

    poll_seconds: ClassVar[float] = 0.5  # between two looks at what other processes write
    is_remote: ClassVar[bool] = False

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str | Path) -> Self:
        return self.at(self.path / name)

    def at(self, path: Path) -> Self:
        """Return the location of another path in the same storage, such as a key of `sizes`."""
        return replace(self, path=path)

    def resolve(self) -> Self:
        return self.at(self.path.resolve())

    @property
    def local(self) -> Path:
        """The path at which this machine reads and writes the file."""
        return self.path

    def is_stored(self) -> bool:
        """Tell whether a file is stored here."""
        return exists(self.path)

    def sizes(self, wanted: Wanted = bool) -> Sizes:
        """Return the size in bytes of each wanted file. The folders above it must be wanted too."""
        return file_sizes(self.path, wanted)

    def survey(self, wanted: Wanted) -> Callable[[str], Sizes]:
        """Fetch the wanted files, and return a quick way to get the `sizes` of any subfolder."""
        return lambda name: (self / name).sizes()

    def fetch(self, wanted: Wanted = bool) -> Path:
        """Make `local` hold the wanted files as they are stored, and return it."""
        return self.path

    def upload(self) -> None:
        """Store what `local` holds, so that it outlives this machine."""

    def remove(self) -> None:
        files.remove(self.path)

    def remove_drafts(self) -> None:
        """Delete what killed processes left half written."""
        for folder, folders, names in self.path.walk():
            for name in filter(files.is_draft, map(Path, folders + names)):
                files.remove(folder / name)

    def change(self, changed: Callable[[bytes], bytes]) -> None:
        """Replace a small file, with no other change in between. `changed` may be called again."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            old = self.path.read_bytes() if exists(self.path) else b""
            if (new := changed(old)) != old:
                with files.atomic(self.path) as draft:
                    draft.write_bytes(new)


def locate(place: str | os.PathLike[str] | Location) -> Location:
    """Parse a path or an s3:// URI, even one in which `Path` has folded the two slashes."""
    if isinstance(place, Location):
        return place
    scheme, *names = Path(place).parts or [""]
    if not re.fullmatch(r"[a-zA-Z]\w+:", scheme):
        return Location(Path(place).expanduser())
    require(scheme.lower() == "s3:", f"{scheme}// is not supported: give a path or an s3:// URI.")
    require(
        bool(names and re.fullmatch(r"\w[\w.-]*", names[0])) and "?" not in str(place),
        "write s3://BUCKET/PATH, and leave credentials to the AWS_* variables or to a role.",
    )
    require(".." not in names, "an s3:// URI cannot hold `..`.")
    from adaptmt.storage.s3 import S3Location  # its libraries are slow to import

    return S3Location(Path(*names))


def local_only(place: Path | Location) -> Path:
    location = locate(place)
    require(not location.is_remote, f"{location}: this command needs a path on a disk there.")
    return location.path


def within(paths: Iterable[Path]) -> Wanted:
    """Return a test for the files that are among these paths, or below one of them."""
    wanted = set(paths)
    return lambda file: not wanted.isdisjoint((file, *file.parents))
