"""Cutting text into lines."""

from collections.abc import Iterable, Iterator

from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require

MAX_LINE_CHARACTERS = 100_000


def lines_of(file: UserFile, text: Iterable[str] | None = None) -> Iterator[str]:
    """Return the lines of a data file, in which a carriage return becomes a space."""
    count, line = 0, ""
    for block in line_blocks(file.text() if text is None else text, str(file)):
        for line in block:
            yield line.replace("\r", " ").removeprefix("\ufeff")
        count += len(block)
    require(count != 1 or "\r" not in line.strip(), _mixed_endings(str(file), 1))


def line_blocks(text: Iterable[str], name: str) -> Iterator[list[str]]:
    """Return the lines that each block of text completes.

    Only line feeds end lines, so a stray separator shifts nothing. Where there are none at all,
    carriage returns do.
    """
    rest, count, ending = "", 0, "\n"
    for block in text:
        rest += block
        if not count and "\n" not in rest and len(rest) > MAX_LINE_CHARACTERS:
            ending = "\r"
        if ending == "\r" and "\n" in rest:
            number = count + rest.count("\r", 0, rest.index("\n")) + 1
            raise AdaptmtError(_mixed_endings(name, number))
        *lines, rest = rest.split(ending)
        for number, line in enumerate([*lines, rest], count + 1):
            if len(line) > MAX_LINE_CHARACTERS:
                require_short(line.removesuffix("\r"), f"{name}, line {number}")
        count += len(lines)
        yield lines
    if rest:
        yield [rest] if count else rest.removesuffix("\r").split("\r")


def require_short(segment: str, place: str) -> None:
    require(
        len(segment) <= MAX_LINE_CHARACTERS,
        f"{place}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters.",
    )


def _mixed_endings(name: str, number: int) -> str:
    return (
        f"{name}, line {number}: some lines seem to end in carriage returns alone, and one in a "
        "line feed. Save the file with LF or CRLF."
    )
