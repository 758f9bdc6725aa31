"""`adaptmt translate`. It runs in this process, without Ray."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from adaptmt.cli.console import console
from adaptmt.data.formats.unit import Sides
from adaptmt.decoding.cores import after_each_batch
from adaptmt.serving.files import FileTranslation
from adaptmt.serving.loaded import Loaded
from adaptmt.serving.package import Package


def translate(
    package: Package,
    source: Path | None,
    target: Path | None,
    review: Path | None,
    encoding: str | None,
    explain: bool,
) -> None:
    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    progress = Progress(
        *columns, console=console(), auto_refresh=False, transient=True, redirect_stdout=False
    )
    task = progress.add_task("", total=None)
    stack = ExitStack()
    is_typed = (not source and sys.stdin.isatty()) or (not target and sys.stdout.isatty())

    def show(done: int, total: int | None) -> None:
        if console().is_terminal and not is_typed:
            counted = f"{done:,} of {total:,}" if total else f"{done:,}"
            if not progress.live.is_started:
                stack.enter_context(progress)
            progress.update(task, description=f"{counted} segments", refresh=True)

    sides = Sides(package.src, package.tgt)
    work = FileTranslation(
        partial(Loaded, package), sides, source, target, review, encoding, explain, show
    )
    with stack:
        stack.enter_context(after_each_batch.set(progress.refresh))
        rows = work.run()
    if review:
        console().print(f"{review}: {len(rows):,} segment{'s' * (len(rows) != 1)} to check")
