"""Progress of a wave of steps."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from adaptmt.commands.console import console
from adaptmt.experiments.scheduler import Wave
from adaptmt.experiments.step import Part

POLL_SECONDS = 0.5
PLAIN_UPDATE_SECONDS = 30  # where there is no terminal to redraw


@contextmanager
def progress_of(wave: Wave, heading: str) -> Iterator[None]:
    """Follows the files that workers write, so it works alike for tasks, actors and training."""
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
        while not stop.wait(POLL_SECONDS if live else PLAIN_UPDATE_SECONDS):
            done = sum(_done(part) for parts in busy.values() for part in parts)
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


def _done(part: Part) -> int:
    if part.target.exists():
        return part.size
    return int(part.progress.read_text()) if part.progress and part.progress.exists() else 0
