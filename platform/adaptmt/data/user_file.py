"""A file that a user gave us, as bytes or as text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import webencodings

from adaptmt.data.compressed import decompressing
from adaptmt.errors import AdaptmtError, require

MAX_FILE_BYTES = 8 * 2**30
MAX_UNSTREAMED_BYTES = 256 * 2**20  # for the formats whose library holds the whole file
BLOCK_BYTES = 2**16
ENCODING_ADVICE = (
    "Save the file as UTF-8, or name its encoding with --encoding (in a job, `encoding`), such as "
    "cp1252."
)

UNREADABLE = re.compile("[\0\ud800-\udfff]")


def _as_surrogate(error: Any) -> tuple[str, int]:
    """Mark a byte that cannot be decoded, so that the message can name its line."""
    return chr(0xDC00 + error.object[error.start]), error.end


codecs.register_error("adaptmt", _as_surrogate)


@dataclass(frozen=True)
class UserFile:
    path: Path
    encoding: str | None = None  # a byte-order mark overrides it

    def __str__(self) -> str:
        return str(self.path)

    @contextmanager
    def open(self, limit: int = MAX_FILE_BYTES) -> Iterator[BufferedIOBase]:
        try:
            require_within(self.path.stat().st_size, limit, str(self))
            file = self.path.open("rb")
        except OSError as error:
            raise AdaptmtError(f"{self}: {error.strerror}") from None
        with file, decompressing(file, self.path) as stream:
            yield stream

    def text(self, limit: int = MAX_FILE_BYTES, declaration: bytes = b"") -> Iterator[str]:
        """Yield blocks. `declaration` is the pattern by which a format states its encoding."""
        encoding = self.named_encoding(declaration)
        with self.open(limit) as file:
            yield from decoded(file, str(self), encoding, limit)

    def named_encoding(self, declaration: bytes) -> str | None:
        if self.encoding or not declaration:
            return self.encoding
        with self.open() as file:
            found = re.search(declaration, next(_blocks(file, str(self), MAX_FILE_BYTES), b""))
        # What can be read as ASCII is not UTF-16, whatever it says of itself.
        return found[1].decode() if found and not found[1].lower().startswith(b"utf") else None


def require_within(size: int, limit: int, name: str) -> None:
    require(size <= limit, f"{name}: larger than the limit of {limit >> 20:,} MiB. Split it.")


def codec_named(encoding: str) -> codecs.CodecInfo:
    try:
        "".encode(encoding)
    except LookupError:
        raise AdaptmtError(f"encoding {encoding!r} is unknown. Try one such as cp1252") from None
    return codecs.lookup(encoding)


def decoded(
    file: BufferedIOBase, name: str, encoding: str | None = None, limit: int = MAX_FILE_BYTES
) -> Iterator[str]:
    """Yield blocks of text, each as soon as it has arrived."""
    line = 1
    try:
        codec = codec_named(encoding or "utf-8")
    except AdaptmtError as error:
        raise AdaptmtError(f"{name}: {error}.") from None
    unmarked = webencodings.Encoding(codec.name, codec)
    try:
        blocks, used = webencodings.iter_decode(_blocks(file, name, limit), unmarked, "adaptmt")
        for block in blocks:
            if found := UNREADABLE.search(block):
                line += block.count("\n", 0, found.start())
                cause = f"not {used.name.upper()} (byte 0x{ord(found[0]) & 0xFF:02x})"
                cause = "holds a NUL byte" if found[0] == "\0" else cause
                raise AdaptmtError(f"{name}, line {line}: {cause}. {ENCODING_ADVICE}")
            line += block.count("\n")
            yield block
    except UnicodeError as error:
        raise AdaptmtError(f"{name}, line {line}: {error}. {ENCODING_ADVICE}") from None


def _blocks(file: BufferedIOBase, name: str, limit: int) -> Iterator[bytes]:
    size = 0
    try:
        while block := file.read1(BLOCK_BYTES):
            require_within(size := size + len(block), limit, name)
            yield block
    except OSError as error:
        raise AdaptmtError(f"{name}: cannot be read: {error}") from None
