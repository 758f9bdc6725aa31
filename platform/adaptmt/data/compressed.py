"""Files in gzip or Zstandard, as their ending says.

Python can be built without Zstandard, so it is imported only for a file that needs it.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from adaptmt.errors import AdaptmtError

GZIP, ZSTANDARD = ".gz", ".zst"


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (GZIP, ZSTANDARD)


@contextmanager
def decompressing(file: BufferedIOBase, path: Path) -> Iterator[BufferedIOBase]:
    """Read `file`, which is open at `path`. Damage becomes an error that names it."""
    damage: tuple[type[Exception], ...] = ()
    if path.suffix.lower() == GZIP:
        file, damage = gzip.GzipFile(fileobj=file), (EOFError, gzip.BadGzipFile, zlib.error)
    elif path.suffix.lower() == ZSTANDARD:
        from compression import zstd

        file, damage = zstd.open(file), (EOFError, zstd.ZstdError)
    try:
        with file:
            yield file
    except damage as error:
        raise AdaptmtError(f"{path}: cannot be read: {error}") from None


def compressing(file: BufferedIOBase, path: Path) -> BufferedIOBase:
    """Write to `file`, which will be at `path` once it is whole."""
    if path.suffix.lower() == GZIP:
        return gzip.GzipFile("", "wb", fileobj=file)  # without the draft's name in its header
    if path.suffix.lower() == ZSTANDARD:
        from compression import zstd

        return zstd.open(file, "wb", options={zstd.CompressionParameter.checksum_flag: True})
    return file
