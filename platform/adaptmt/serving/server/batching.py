"""Dynamic batching: the requests that arrive during one batch share the next."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

# The clients that a batch has answered tend to ask again at once. The next batch waits for them
# for this share of the last one's time, and for this many seconds at most.
PATIENCE, MOST_PATIENCE_SECONDS = 0.1, 0.05


class Batcher[Item, Result]:
    """Runs `work` in a thread of its own, on items whose sizes add up to `most` or just over."""

    def __init__(
        self,
        work: Callable[[Sequence[Item]], Sequence[Result]],
        size: Callable[[Item], int],
        most: int,
    ) -> None:
        self._work, self._size, self._most = work, size, most
        self._waiting = deque[tuple[Item, asyncio.Future[Result]]]()
        self._thread, self._arrival = ThreadPoolExecutor(1), asyncio.Event()
        self._draining: asyncio.Task[None] | None = None
        self._expected, self._patience_ends = 0, 0.0

    async def __call__(self, item: Item) -> Result:
        self._waiting.append((item, future := asyncio.get_running_loop().create_future()))
        self._arrival.set()
        if not self._draining or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience_ends - time.monotonic()):
                    while len(self._waiting) < self._expected:
                        self._arrival.clear()
                        await self._arrival.wait()
            batch, size, began = [], 0, time.monotonic()
            while self._waiting and size < self._most:
                if not (next_one := self._waiting.popleft())[1].cancelled():
                    batch.append(next_one)
                    size += self._size(next_one[0])
            if batch:
                await self._answer(batch)
            self._expected, ended = len(self._waiting) + len(batch), time.monotonic()
            patience = min(PATIENCE * (ended - began), MOST_PATIENCE_SECONDS)
            self._patience_ends = ended + patience * (size < self._most)

    async def _answer(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        """If a batch fails, each item is tried alone, so that only the one at fault fails."""
        items, futures = zip(*batch, strict=True)
        try:
            results = await asyncio.wrap_future(self._thread.submit(self._work, items))
        except Exception as error:
            if len(batch) > 1:
                for each in batch:
                    await self._answer([each])
            elif not futures[0].cancelled():
                futures[0].set_exception(error)
        else:
            for future, result in zip(futures, results, strict=True):
                if not future.cancelled():
                    future.set_result(result)
