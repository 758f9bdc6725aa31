"""Plain text with one segment a line."""

import unicodedata
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from adaptmt.errors import AdaptmtError

MAX_LINE_BYTES = 100_000


def read_lines(path: Path) -> list[str]:
    with open_input(path) as file:
        return list(stream_lines(file, str(path)))


def open_input(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise AdaptmtError(f"{path}: {error.strerror}") from None


def stream_lines(file: BinaryIO, name: str) -> Iterator[str]:
    """Only a line feed ends a segment, so a stray separator inside one shifts no line."""
    for number, raw in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
        place = f"{name}, line {number}"
        if number == 1 and b"\r" in raw.strip() and not raw.endswith(b"\n"):
            raise AdaptmtError(
                f"{place}: lines end in carriage returns alone. Save the file with LF or CRLF."
            )
        if len(raw) > MAX_LINE_BYTES:
            raise AdaptmtError(f"{place}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")
        try:
            line = raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise AdaptmtError(
                f"{place}: not UTF-8 (byte 0x{error.object[error.start]:02x}). "
                "Save the file as UTF-8."
            ) from None
        if "\0" in line:
            raise AdaptmtError(f"{place}: holds a NUL byte. Save the file as UTF-8 text.")
        yield normalised(line)


def normalised(segment: str) -> str:
    return " ".join(unicodedata.normalize("NFC", segment).split())
