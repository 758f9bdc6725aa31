"""The terminal: messages for the user, and everything else in a log file."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from adaptmt.storage.node_cache import shown


@cache
def console() -> Console:
    """Return a console on its own copy of standard error, which `noise_to` leaves alone."""
    stream = os.fdopen(os.dup(2), "w", errors="replace")
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_table(
    title: str, labels: list[str], numbers: list[str], rows: Iterable[list[str]]
) -> None:
    table = Table(*labels, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for name in numbers:
        table.add_column(name, justify="right")
    for row in rows:
        table.add_row(*row)
    # Wide enough that no score is ever cut short; the table takes only what it needs.
    Console(markup=False, highlight=False, emoji=False, width=1000).print(table)


class _ToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console().print(f"note: {shown(record.getMessage())}", style="yellow")


def show_warnings() -> None:
    logger = logging.getLogger("adaptmt")
    logger.handlers, logger.propagate = [_ToConsole()], False


@contextmanager
def noise_to(log: Path) -> Iterator[None]:
    """Redirect by file descriptor, since Ray also prints from C++ and from its daemons."""

    def point(descriptors: list[int]) -> None:
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            with suppress(OSError):  # the log's disk may be full, which the user must get to read
                stream.flush()
            os.dup2(descriptors[number - 1], number)

    console()
    log.parent.mkdir(parents=True, exist_ok=True)
    originals = [os.dup(1), os.dup(2)]
    with log.open("ab") as file:
        point([file.fileno()] * 2)
    try:
        # A notebook's streams do not write to those descriptors.
        with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):
            yield
    finally:
        point(originals)
        for each in originals:
            os.close(each)
