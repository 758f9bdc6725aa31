"""`adaptmt translate`. It runs in this process, without Ray."""

import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from adaptmt.commands.console import console
from adaptmt.corpus.lines import open_input, stream_lines
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require
from adaptmt.files import atomic
from adaptmt.knn.adapted import AdaptedTranslator
from adaptmt.knn.datastore import Datastore
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource

CHUNK_LINES = 4096  # sorted by length together; bounds the memory


def translate(
    model: str,
    src: str,
    tgt: str,
    datastores: Sequence[Path],
    source: Path | None,
    target: Path | None,
    settings: DecodeSettings,
    seed: int,
    explain: bool = False,
) -> None:
    with ExitStack() as stack:
        reader = stack.enter_context(open_input(source)) if source else sys.stdin.buffer
        writer = sys.stdout.buffer
        if target is not None:
            require(not target.is_dir(), f"{target} is a folder.")
            require(
                not (source and target.exists() and target.samefile(source)),
                f"{target} is the input too, and would be overwritten.",
            )
            # A file is replaced only once it is whole. A device or a pipe cannot be replaced.
            if target.is_file() or not target.exists():
                target = stack.enter_context(atomic(target.resolve()))
            writer = stack.enter_context(target.open("wb"))
        stores = {folder: Datastore.open(folder) for folder in datastores}
        translator = Translator(Model(ModelSource.find(model), src, tgt), settings.precision)
        adapted = AdaptedTranslator(translator, stores)

        lines = stream_lines(reader, str(source or "standard input"))
        size = 1 if reader.isatty() else CHUNK_LINES
        show = console().is_terminal and not (reader.isatty() or writer.isatty())
        columns = SpinnerColumn(), TextColumn("{task.completed:,} lines"), TimeElapsedColumn()
        progress = Progress(*columns, console=console(), transient=True, redirect_stdout=False)
        task = progress.add_task("", total=None)
        if show:
            stack.enter_context(progress)
        while chunk := list(islice(lines, size)):
            if explain:
                rows = adapted.explain(chunk, settings, seed)
                outputs = [json.dumps(row, ensure_ascii=False) for row in rows]
            else:
                outputs = adapted.translate(chunk, settings, seed)
            writer.write("".join(f"{line}\n" for line in outputs).encode())
            writer.flush()
            progress.advance(task, len(chunk))
