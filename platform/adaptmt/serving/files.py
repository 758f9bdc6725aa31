"""Translating a file: a document in its own format, or plain text line by line."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from select import select
from typing import TYPE_CHECKING, cast

import torch

from adaptmt.data.compressed import compressing
from adaptmt.data.formats.document import Check
from adaptmt.data.formats.documents import FORMATS, TranslateFile, ending_of, format_of
from adaptmt.data.formats.unit import Sides
from adaptmt.data.lines import line_blocks, require_short
from adaptmt.data.spans import COUNT
from adaptmt.data.user_file import UserFile, decoded
from adaptmt.errors import require
from adaptmt.serving.review import BROKEN, Reviewed, ReviewRow, require_table, write_review
from adaptmt.storage.files import atomic
from adaptmt.storage.paths import exists, is_dir, is_file

if TYPE_CHECKING:
    from adaptmt.serving.loaded import Loaded

# Sorted by length together. These bound the memory.
CHUNK_LINES, CHUNK_CHARACTERS = 4096, 1_000_000
SEGMENTS_A_CORE = 256  # in a chunk of a document
PATIENCE_SECONDS = 0.05  # for more of a pipe, before what has come is translated
NEAR_MATCH = 75  # percent, from which a translation leans on a stored one that says something else

Progress = Callable[[int, int | None], object]  # gets the segments that are done, and all of them

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileTranslation:
    """None stands for standard input or output. A file is checked before the model loads."""

    load: Callable[[], Loaded]
    sides: Sides
    source: Path | None
    target: Path | None
    review: Path | None = None
    encoding: str | None = None
    explain: bool = False
    progress: Progress = lambda done, total: None

    def run(self) -> list[ReviewRow]:
        """Return the segments to check. Of plain text they are kept only for a review."""
        self._require_distinct_files()
        file = UserFile(self.source, self.encoding) if self.source else None
        translate_file = format_of(file) if file and is_file(file.path) else None
        with ExitStack() as stack:
            if file and translate_file:
                rows = self._document(file, translate_file, stack)
            else:
                rows = self._lines(file, stack)
        if self.review:
            write_review(self.review, rows)
        return rows

    def _document(
        self, file: UserFile, translate_file: TranslateFile, stack: ExitStack
    ) -> list[ReviewRow]:
        require(not self.explain, f"--explain is for plain text. For {file}, use --review.")
        texts, rows = dict[str, None](), list[ReviewRow]()

        def collect(text: str, place: str, is_sound: Check = bool) -> str:
            require_short(text, f"{file}, {place}")
            texts[text] = None
            return text

        translate_file(file, self.sides, collect)
        writer, loaded, found = self._writer(stack), self.load(), dict[str, Reviewed]()
        # Chunks are small, so that progress shows, and sorted, so that batches stay full.
        size = min(max(torch.get_num_threads(), 2) * SEGMENTS_A_CORE, CHUNK_LINES)
        for chunk in _chunks([sorted(texts, key=len)], size):
            self.progress(len(found), len(texts))
            found.update(zip(chunk, loaded.review(chunk), strict=True))
        matches = dict(zip(texts, self._matches(loaded, list(texts)), strict=True))

        def substitute(text: str, place: str, is_sound: Check = bool) -> str:
            is_usable = is_sound(found[text].text)
            rows.extend(_rows(place, text, found[text], matches[text], is_usable))
            return found[text].text if is_usable else text

        writer.write(translate_file(file, self.sides, substitute))
        for each in () if self.review else rows:
            log.warning("check %s: %s", each.place, each.reason)
        return rows

    def _lines(self, file: UserFile | None, stack: ExitStack) -> list[ReviewRow]:
        is_archive = self.target and ending_of(self.target) in ("docx", "xlsx")
        require(not is_archive, f"{self.target} would hold plain text. No format is converted.")
        name, total, done, rows = str(file or "standard input"), None, 0, list[ReviewRow]()
        if file and is_file(file.path):  # a bad last line should not wait for all the others
            total = sum(map(len, line_blocks(file.text(), name)))
        reader = cast(
            BufferedIOBase, stack.enter_context(file.open()) if file else sys.stdin.buffer
        )
        writer, loaded = self._writer(stack), self.load()

        def is_idle() -> bool:
            """A program that writes a line and waits for its translation gets it."""
            return not reader.seekable() and not select([reader], [], [], PATIENCE_SECONDS)[0]

        for chunk in _chunks(
            line_blocks(decoded(reader, name, self.encoding), name), CHUNK_LINES, is_idle
        ):
            self.progress(done, total)
            if self.explain:
                outputs = [
                    json.dumps(x, ensure_ascii=False) for x in loaded.explain(chunk, done + 1)
                ]
            elif self.review:
                reviewed = loaded.review(chunk, done + 1)
                outputs = [each.text for each in reviewed]
                columns = enumerate(
                    zip(chunk, reviewed, self._matches(loaded, chunk), strict=True), done + 1
                )
                rows += (row for number, each in columns for row in _rows(f"line {number}", *each))
            else:
                outputs = loaded.translate(chunk, done + 1)
            writer.write("".join(f"{line}\n" for line in outputs).encode())
            writer.flush()
            done += len(chunk)
        return rows

    def _matches(self, loaded: Loaded, texts: list[str]) -> list[int | None]:
        return loaded.matches(texts) if self.review else [None] * len(texts)

    def _require_distinct_files(self) -> None:
        source, target, review = self.source, self.target, self.review
        if review:
            require(not self.explain, "give --explain or --review, not both.")
            require_table(review)
        for written, other in ((target, source), (review, source), (review, target)):
            if written:
                require(not is_dir(written), f"{written} is a folder.")
                is_same = other and (
                    written.samefile(other)
                    if exists(written) and exists(other)
                    else written.resolve() == other.resolve()
                )
                role = "input" if other is source else "output"
                require(not is_same, f"{written} is the {role} too, and would be overwritten.")
        if source and target and ending_of(source) in FORMATS and ending_of(target) in FORMATS:
            endings = {ending_of(source), ending_of(target)}
            is_alike = len({FORMATS[each] for each in endings}) == 1 and endings != {"srt", "vtt"}
            require(
                is_alike, f"{target} must be in the format of {source}. No format is converted."
            )

    def _writer(self, stack: ExitStack) -> BufferedIOBase:
        if not (target := self.target):
            return cast(BufferedIOBase, sys.stdout.buffer)
        # A file is replaced only once it is whole. A device or a pipe cannot be replaced.
        is_replaced = is_file(target) or not exists(target)
        path = stack.enter_context(atomic(target.resolve())) if is_replaced else target
        return stack.enter_context(compressing(stack.enter_context(path.open("wb")), target))


def _rows(
    place: str, source: str, reviewed: Reviewed, match: int | None, is_usable: bool = True
) -> list[ReviewRow]:
    reasons = [each.reason for each in reviewed.flags] + [BROKEN] * (not is_usable)
    if match and NEAR_MATCH <= match < 100:
        reasons.append("it follows a stored translation whose source differs")
    texts = (each.replace(COUNT, "") for each in (source, reviewed.text))
    return [ReviewRow(place, next(texts), next(texts), "; ".join(reasons), match)] * bool(reasons)


def _chunks(
    blocks: Iterable[list[str]], most: int, is_idle: Callable[[], bool] = bool
) -> Iterator[list[str]]:
    chunk, size = [], 0
    for block in blocks:
        for line in block:
            chunk.append(line)
            size += len(line)
            if len(chunk) == most or size > CHUNK_CHARACTERS:
                yield chunk
                chunk, size = [], 0
        if chunk and is_idle():
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
