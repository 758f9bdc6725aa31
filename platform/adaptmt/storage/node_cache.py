"""A node's cache of copies from S3 and of tokenised text.

What tasks use is bounded in size, and the least recently used folder is evicted first. A command's
own copies lie apart from that, and are never evicted.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, ReadWriteLock, Timeout

from adaptmt.storage.files import remove
from adaptmt.storage.paths import file_sizes
from adaptmt.storage.secrets import without_credentials

DEFAULT_GB = 30
DRIVER, WORKERS, TOKENISED, TICKETS = "s3", "workers", "tokenised", "tickets"
STEPS = "steps"  # each folder in one of this name is evicted as a whole

# The running task's locks, and the size that each of its folders had when it first asked for it.
_in_use = ContextVar[tuple[ExitStack, dict[Path, int]] | None]("in_use", default=None)


def cache() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "adaptmt")
    return Path(os.environ.get("ADAPTMT_CACHE") or usual).expanduser().resolve()


@contextmanager
def for_a_task() -> Iterator[None]:
    """Protect from eviction all that the block asks for, and afterwards make room if it added."""
    with ExitStack() as locks, ExitStack() as restore:
        sizes: dict[Path, int] = {}
        restore.callback(_in_use.reset, _in_use.set((locks, sizes)))
        yield
        if any(_size(folder) > size for folder, size in sizes.items()):
            _evict()


def copy_of(key: Path) -> Path:
    """Return where this process keeps its copy of BUCKET/KEY."""
    return retained(cache() / WORKERS / key) if _in_use.get() else cache() / DRIVER / key


def retained(path: Path) -> Path:
    """Keep a path from being evicted until the running task ends, and return it."""
    if task := _in_use.get():
        locks, sizes = task
        if sizes.keys().isdisjoint((path, *path.parents)):
            ticket = _ticket(folder := _evicted_with(path))
            locks.enter_context(locks.enter_context(_lock(ticket)).read_lock())
            ticket.write_bytes(bytes(folder))
            sizes[folder] = _size(folder)
    return path


def filling(path: Path) -> AbstractContextManager[object]:
    """Let one task at a time fill a path. The others wait, and then find it ready."""
    lock = _ticket(_evicted_with(path)).with_suffix(".lock") if _in_use.get() else None
    return FileLock(lock) if lock else nullcontext()


def shown(message: object) -> str:
    """Return a message without credentials, and with a URI wherever it names a copy's file."""
    copies = re.escape(f"{cache()}{os.sep}") + f"(?:{DRIVER}|{WORKERS})" + re.escape(os.sep)
    return without_credentials(re.sub(copies, "s3://", str(message)))


def _evicted_with(path: Path) -> Path:
    return next((each for each in (path, *path.parents) if each.parent.name == STEPS), path)


def _ticket(folder: Path) -> Path:
    """Return the file that names a folder, and whose time is that of the folder's last use."""
    (cache() / TICKETS).mkdir(parents=True, exist_ok=True)
    return cache() / TICKETS / hashlib.sha256(bytes(folder)).hexdigest()[:20]


def _lock(ticket: Path) -> AbstractContextManager[ReadWriteLock]:
    return closing(ReadWriteLock(ticket.with_suffix(".db"), is_singleton=False))


def _evict() -> None:
    tickets = (each for each in (cache() / TICKETS).iterdir() if not each.suffix)
    oldest_first = sorted(tickets, key=lambda each: each.stat().st_mtime_ns)
    folders = {each: Path(os.fsdecode(each.read_bytes())) for each in oldest_first}
    sizes = {ticket: _size(x) for ticket, x in folders.items() if cache() in x.parents}
    excess = sum(sizes.values()) - float(os.environ.get("ADAPTMT_CACHE_GB") or DEFAULT_GB) * 1e9
    for ticket, size in sizes.items():
        if size and excess > 0:
            with suppress(Timeout), _lock(ticket) as lock, lock.write_lock(blocking=False):
                remove(folders[ticket])
                excess -= size


def _size(folder: Path) -> int:
    return sum(file_sizes(folder).values())
