"""A node's copies of what its workers need from S3: each fetched once, and the oldest evicted."""

import fcntl
import hashlib
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from adaptmt.storage.access import fetched
from adaptmt.storage.files import remove
from adaptmt.storage.folder import within
from adaptmt.storage.paths import file_sizes
from adaptmt.storage.places import WORKERS, cache

DEFAULT_GB = 30


@contextmanager
def borrowed(needs: Mapping[Path, Collection[Path]]) -> Iterator[None]:
    """Fetch paths, given by the folder with which they are evicted, and keep them for the block."""
    tickets = cache() / f"{WORKERS}.tickets"
    tickets.mkdir(parents=True, exist_ok=True)
    before = sum(map(_size, needs))
    with ExitStack() as stack:
        for folder, paths in needs.items():
            ticket = tickets / hashlib.sha256(bytes(folder)).hexdigest()[:20]
            fcntl.flock(stack.enter_context(ticket.open("a+b")), fcntl.LOCK_SH)
            with FileLock(ticket.with_suffix(".lock")):  # the others wait, and then find it here
                ticket.write_bytes(bytes(folder))
                fetched(folder, within(paths))
        yield
        if sum(map(_size, needs)) > before:
            _evict(tickets)


def _evict(tickets: Path) -> None:
    used = sorted((x.stat().st_mtime_ns, x) for x in tickets.iterdir() if not x.suffix)
    folders = {ticket: Path(os.fsdecode(ticket.read_bytes())) for _, ticket in used}
    sizes = {k: _size(x) for k, x in folders.items() if x.is_relative_to(cache() / WORKERS)}
    excess = sum(sizes.values()) - float(os.environ.get("ADAPTMT_CACHE_GB") or DEFAULT_GB) * 1e9
    for ticket, size in sizes.items():
        if size and excess > 0:
            with ticket.open("a+b") as file, suppress(BlockingIOError):  # it is in use
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(folders[ticket])
                excess -= size


def _size(folder: Path) -> int:
    return sum(file_sizes(folder).values())
