"""Which job is working on what, for jobs that share an output.

One file lists each running job with its leases. A job's heartbeat renews them while it lives.
"""

import json
import logging
import os
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypedDict

from filelock import FileLock, Timeout

from adaptmt.errors import StorageError
from adaptmt.storage.files import full_disk_named, remove, write_lines
from adaptmt.storage.location import Location
from adaptmt.storage.paths import exists

LEASE_SECONDS = 60
RENEWALS_A_LEASE = 6
EVERYTHING = "*"  # can be had only where no other job runs, and keeps new ones waiting

log = logging.getLogger(__name__)


class Holder(TypedDict):
    who: str
    until: float
    leases: list[str]


Holders = dict[str, Holder]  # by id


class Leases:
    """One job's leases. Entering again is harmless, and leaving for the last time frees them."""

    def __init__(self, folder: Location) -> None:
        self._id, self._file = uuid.uuid4().hex, folder / "leases.json"
        # Workers write only while they see this, so they share our storage and we hold our leases.
        self.owner_file = folder / self._id
        self._depth, self._exits = 0, ExitStack()

    def __enter__(self) -> Self:
        if not self._depth:
            with ExitStack() as exits:
                self._join(exits)
                self._exits = exits.pop_all()
        self._depth += 1
        return self

    def __exit__(self, *error: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._exits.close()

    def take(self, names: Sequence[str]) -> list[str]:
        """Take and return those names that no other living job has."""

        def take(holders: Holders) -> list[str]:
            own, wanted = self._own(holders), set(names)
            for key, each in self._others(holders).items():
                if _is_dead(key, each) and _withheld(each, wanted):
                    self._evict(holders, key)
            held = {x for each in self._others(holders).values() for x in _withheld(each, wanted)}
            free = [name for name in dict.fromkeys(names) if name not in held]
            own["leases"] = sorted({*own["leases"], *free})
            return free

        return self._update(take)

    def release(self, names: Sequence[str]) -> None:
        def release(holders: Holders) -> None:
            if own := holders.get(self._id):
                own["leases"] = sorted(set(own["leases"]) - set(names))

        # If this fails, so will the job, and its leases end with it.
        with suppress(StorageError, OSError):
            self._update(release)

    @contextmanager
    def holding(self, name: str, waiting_for: str | None = None) -> Iterator[None]:
        with self:
            while not self.take([name]):
                if waiting_for:
                    log.warning("Waiting for %s, in %s.", waiting_for, self.others_in_words())
                    waiting_for = None
                time.sleep(self._file.poll_seconds)
            try:
                yield
            finally:
                self.release([name])

    def renew(self) -> None:
        """Extend the leases, or fail if another job has taken over."""
        self._update(lambda holders: self._own(holders).update({"until": _lease_end()}))

    def others_in_words(self) -> str:
        others = self._update(self._others).items()
        return " and ".join(each["who"] for key, each in others if not _is_dead(key, each))

    def _join(self, exits: ExitStack) -> None:
        with full_disk_named(_process_lock(self._id)):
            exits.enter_context(FileLock(_process_lock(self._id)))
        exits.callback(self._leave)
        write_lines(self.owner_file.local, [])
        self.owner_file.upload()
        while not self._update(self._register):
            time.sleep(self._file.poll_seconds)
        stop = threading.Event()

        def heartbeat() -> None:
            while not stop.wait(LEASE_SECONDS / RENEWALS_A_LEASE):
                with suppress(StorageError, OSError):  # the job itself will meet it
                    self.renew()

        threading.Thread(target=heartbeat, daemon=True).start()
        exits.callback(stop.set)

    def _register(self, holders: Holders) -> bool:
        for key, each in self._others(holders).items():
            has_all = EVERYTHING in each["leases"]
            if _is_running_here(key) is False or (has_all and _is_dead(key, each)):
                self._evict(holders, key)
            elif has_all:
                return False
        self._own(holders)
        return True

    def _leave(self) -> None:
        with suppress(StorageError, OSError):  # then our process's lock tells that we are gone
            self._update(lambda holders: self._evict(holders, self._id))

    def _evict(self, holders: Holders, key: str) -> None:
        self.owner_file.at(self.owner_file.path.with_name(key)).remove()
        holders.pop(key, None)

    def _own(self, holders: Holders) -> Holder:
        # With its owner file still there, the entry was lost by a server that ignores conditions.
        if self._id not in holders and not self.owner_file.is_stored():
            raise StorageError(
                f"this job gave no sign of life for {LEASE_SECONDS} s, so another has taken over "
                "its steps. Running the command again continues it."
            )
        who = f"process {os.getpid()} on {socket.gethostname()}"
        return holders.setdefault(self._id, Holder(who=who, until=_lease_end(), leases=[]))

    def _others(self, holders: Holders) -> Holders:
        return {key: each for key, each in holders.items() if key != self._id}

    def _update[Result](self, edit: Callable[[Holders], Result]) -> Result:
        outcome: dict[str, Any] = {}

        def changed(old: bytes) -> bytes:
            holders: Holders = {}
            with suppress(ValueError):  # empty, or cut short by a crash that ended its jobs too
                holders = json.loads(old)
            outcome.update(before=set(holders), result=edit(holders), after=set(holders))
            return json.dumps(holders).encode() if holders or old else old

        self._file.change(changed)
        for key in outcome["before"] - outcome["after"]:
            with suppress(OSError):  # another user's
                remove(_process_lock(key))
        return outcome["result"]


def require_owner_file(owner_file: Location) -> None:
    """Check, on a worker, that it sees the job's storage and that the job holds its leases."""
    cause = "Give an `output` that every node has at the same path, or an s3:// URI."
    try:
        if owner_file.is_stored():
            return
    except (StorageError, OSError) as error:
        cause = str(error)
    node, output = socket.gethostname(), owner_file.at(owner_file.path.parents[2])
    raise StorageError(f"{node}, a node of the cluster, does not see {output}. {cause}")


def _lease_end() -> float:
    return time.time() + LEASE_SECONDS


def _withheld(holder: Holder, wanted: set[str]) -> set[str]:
    return wanted & {EVERYTHING, *holder["leases"]}


def _is_dead(key: str, holder: Holder) -> bool:
    is_running = _is_running_here(key)
    return time.time() > holder["until"] if is_running is None else not is_running


def _is_running_here(key: str) -> bool | None:
    """Tell whether a job holds its process's lock. The answer is None for another machine's."""
    try:
        if not exists(_process_lock(key)):
            return None
        with FileLock(_process_lock(key), timeout=0.1):
            return False
    except Timeout:
        return True
    except OSError:
        return None


def _process_lock(key: str) -> Path:
    return Path(tempfile.gettempdir(), f"adaptmt-{Path(key).name}.lock")
