"""What a format needs in order to translate a file: its whole text, and a way to ask."""

import logging
import re
from bisect import bisect_right
from collections.abc import Callable
from typing import Protocol

from adaptmt.data.user_file import MAX_UNSTREAMED_BYTES, UserFile

MARKED_ENCODINGS = "utf-8", "utf-16-le", "utf-16-be"
MAX_DEPTH = 256  # libxml2's own limit, which JSON and HTML share

Check = Callable[[str], bool]

log = logging.getLogger(__name__)


class Translate(Protocol):
    """A format is run twice: first to learn its segments, and then with their translations."""

    def __call__(self, text: str, place: str, is_sound: Check = ...) -> str:
        """Return the text itself if its translation is not sound, and flag it."""


class Numbered:
    """A text whose offsets can be named by their lines."""

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        # Only line feeds end lines, unless there are none.
        found = re.search("\r?\n", text) or re.search("\r", text)
        self.line_end = found[0] if found else "\n"
        self.line_starts = [0, *(x.end() for x in re.finditer(self.line_end[-1], text))]

    def line_of(self, offset: int) -> int:
        return bisect_right(self.line_starts, offset)

    def place(self, offset: int) -> str:
        return f"line {self.line_of(offset)}"


class Original(Numbered):
    """A file's text, which is saved again in the encoding that it came in."""

    def __init__(self, file: UserFile, declaration: bytes = b"") -> None:
        super().__init__(str(file), "".join(file.text(MAX_UNSTREAMED_BYTES, declaration)))
        self.file = file
        with file.open() as stream:
            start = stream.read(3)
        marked = [each for each in MARKED_ENCODINGS if start.startswith("\ufeff".encode(each))]
        self._mark = "\ufeff" * len(marked)
        self.encoding = marked[0] if marked else file.named_encoding(declaration) or "utf-8"

    def can_hold(self, text: str) -> bool:
        try:
            text.encode(self.encoding)
        except UnicodeEncodeError:
            return False
        return True

    def saved(self, text: str, has_references: bool = False) -> bytes:
        """With `has_references`, the format can name any character, as in `&#20320;`."""
        if has_references or self.can_hold(text):
            return (self._mark + text).encode(self.encoding, "xmlcharrefreplace")
        log.warning(
            "%s cannot hold the translation of %s, so it is in UTF-8.", self.encoding, self.file
        )
        return text.encode()
