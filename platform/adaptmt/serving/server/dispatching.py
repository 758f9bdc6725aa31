"""Admitting requests, and spreading the long ones over the replicas."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from adaptmt.errors import WorkerError
from adaptmt.serving.server.limits import (
    BATCH_CHARACTERS,
    QUEUED_CHARACTERS,
    QUEUED_REQUESTS,
    SHORT_CHARACTERS,
    RefusalError,
    refuse_unless,
)
from adaptmt.serving.server.messages import Translated, Work

Call = Callable[..., Awaitable[Any]]  # takes the name of a replica's method, and its arguments
QUEUES = "short", "long", "edit"


class Dispatcher:
    def __init__(self, call: Call, replicas: int, device: str) -> None:
        self._call, self._replicas, self._most = call, replicas, BATCH_CHARACTERS[device]
        self.requests, self._characters = Counter[str](), Counter[str]()  # under way, by queue

    async def translate(self, lines: Sequence[str], with_matches: bool) -> dict[str, Translated]:
        """A long request has a batch on each replica at most, so that long ones take turns."""
        size, found = sum(map(len, lines)), dict[str, Translated]()
        is_short = size <= SHORT_CHARACTERS
        # A short request is one batch. A longer one should keep every replica busy.
        batches = _batches(lines, size if is_short else min(size / self._replicas, self._most))

        async def work_through() -> None:
            for batch in batches:
                is_alone = is_short and self.requests.total() == 1
                work = Work(batch, is_short, is_alone, with_matches)
                found.update(zip(batch, await self.call("translate", work), strict=True))

        with self._admitted("short" if is_short else "long", size):
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(1 if is_short else self._replicas):
                        group.create_task(work_through())
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        return found

    async def edit(self, size: int, method: str, *arguments: object) -> Any:
        with self._admitted("edit", size):
            return await self.call(method, *arguments)

    async def call(self, method: str, *arguments: object) -> Any:
        try:
            result = await self._call(method, *arguments)
        except WorkerError as error:
            raise RefusalError(503, str(error)) from None
        if isinstance(result, RefusalError):
            raise result
        return result

    @contextmanager
    def _admitted(self, queue: str, size: int) -> Iterator[None]:
        has_room = self.requests[queue] < QUEUED_REQUESTS * self._replicas
        has_room &= self._characters[queue] < QUEUED_CHARACTERS * self._replicas
        refuse_unless(has_room, 429, "the server's queue is full. Try again shortly.")
        self.requests[queue] += 1
        self._characters[queue] += size
        try:
            yield
        finally:
            self.requests[queue] -= 1
            self._characters[queue] -= size


def _batches(lines: Sequence[str], characters: float) -> Iterator[list[str]]:
    """Lines of like length decode faster together. The longest go first, as they end last."""
    batch, size = [], 0
    for line in sorted(lines, key=len, reverse=True):
        batch.append(line)
        if (size := size + len(line)) >= characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
