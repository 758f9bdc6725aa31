"""`adaptmt translate`. It runs in this process, without Ray."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedIOBase
from pathlib import Path
from select import select
from typing import cast

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from adaptmt.cli.console import console
from adaptmt.data.compressed import compressing
from adaptmt.data.lines import line_blocks
from adaptmt.data.user_file import UserFile, decoded
from adaptmt.decoding.cores import after_each_batch
from adaptmt.errors import require
from adaptmt.serving.loaded import Loaded
from adaptmt.serving.package import Package
from adaptmt.storage.files import atomic
from adaptmt.storage.paths import exists, is_dir, is_file

# Sorted by length together. These bound the memory.
CHUNK_LINES, CHUNK_CHARACTERS = 4096, 1_000_000
PATIENCE_SECONDS = 0.05  # for more of a pipe, before what has come is translated


def translate(
    package: Package, source: Path | None, target: Path | None, encoding: str | None, explain: bool
) -> None:
    name, total = str(source or "standard input"), None
    if source and is_file(source):  # a bad last line should not wait for the rest to be translated
        total = sum(map(len, line_blocks(UserFile(source, encoding).text(), name)))
    with ExitStack() as stack:
        reader = stack.enter_context(UserFile(source).open()) if source else sys.stdin.buffer
        writer = _opened(target, source, stack) if target else sys.stdout.buffer
        loaded = Loaded(package)

        count = TextColumn("{task.completed:,}" + (f" of {total:,}" if total else "") + " lines")
        columns = SpinnerColumn(), count, TimeElapsedColumn()
        progress = Progress(
            *columns, console=console(), auto_refresh=False, transient=True, redirect_stdout=False
        )
        task, done = progress.add_task("", total=None), 0
        if console().is_terminal and not (reader.isatty() or writer.isatty()):
            stack.enter_context(progress)
            stack.enter_context(after_each_batch.set(progress.refresh))
        for chunk in _chunks(cast(BufferedIOBase, reader), name, encoding):
            if explain:
                rows = loaded.explain(chunk, done + 1)
                outputs = [json.dumps(row, ensure_ascii=False) for row in rows]
            else:
                outputs = loaded.translate(chunk, done + 1)
            writer.write("".join(f"{line}\n" for line in outputs).encode())
            writer.flush()
            progress.update(task, completed=(done := done + len(chunk)), refresh=True)


def _opened(target: Path, source: Path | None, stack: ExitStack) -> BufferedIOBase:
    require(not is_dir(target), f"{target} is a folder.")
    require(
        not (source and exists(target) and target.samefile(source)),
        f"{target} is the input too, and would be overwritten.",
    )
    # A file is replaced only once it is whole. A device or a pipe cannot be replaced.
    is_replaced = is_file(target) or not exists(target)
    path = stack.enter_context(atomic(target.resolve())) if is_replaced else target
    file = stack.enter_context(path.open("wb"))
    return stack.enter_context(compressing(file, target))


def _chunks(reader: BufferedIOBase, name: str, encoding: str | None) -> Iterator[list[str]]:
    """A program that writes a line and waits for its translation gets it."""
    chunk, size = [], 0
    for block in line_blocks(decoded(reader, name, encoding), name):
        for line in block:
            chunk.append(line)
            size += len(line)
            if len(chunk) == CHUNK_LINES or size > CHUNK_CHARACTERS:
                yield chunk
                chunk, size = [], 0
        if chunk and not reader.seekable() and not select([reader], [], [], PATIENCE_SECONDS)[0]:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
