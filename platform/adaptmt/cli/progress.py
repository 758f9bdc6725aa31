"""Progress of a wave of steps."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from adaptmt.cli.console import console
from adaptmt.errors import StorageError
from adaptmt.experiments.scheduler import Wave, work_left

PLAIN_UPDATE_SECONDS = 30  # where there is no terminal to redraw


@contextmanager
def progress_of(wave: Wave, heading: str, poll_seconds: float) -> Iterator[None]:
    busy = {step: parts for step, parts in wave.items() if parts}
    total = sum(part.size for parts in busy.values() for part in parts)
    first = next(iter(busy))
    others = f" and {len(busy) - 1} more" if len(busy) > 1 else ""
    description = f"{heading} {first.kind}: {first.label}{others}"
    text = TextColumn("{task.description}", markup=False)
    columns = text, BarColumn(20), TaskProgressColumn(), TimeElapsedColumn()
    live = console().is_terminal
    # Left alone, rich would pull Ray's prints out of the log and onto the terminal.
    bar = Progress(
        *columns, console=console(), transient=True, redirect_stdout=False, redirect_stderr=False
    )
    task = bar.add_task(description, total=total)
    stop, started = threading.Event(), time.monotonic()

    def follow() -> None:
        while not stop.wait(poll_seconds if live else PLAIN_UPDATE_SECONDS):
            with suppress(OSError, StorageError):  # the job itself will meet it
                done = total - work_left(wave)
                bar.update(task, completed=done)
                if not live:
                    console().print(f"{description} ... {done / total:.0%}")

    with bar if live else nullcontext():
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            stop.set()
            follower.join()
    console().print(f"{description} ({time.monotonic() - started:.0f} s)")
