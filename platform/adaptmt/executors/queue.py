"""The actor that hands tasks to the pool's workers. It imports no torch, and so starts at once."""

import asyncio
from bisect import insort
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

MAX_THREADS = 16
GATHERING_SECONDS = 0.02  # for tasks that are submitted together to arrive


class Demand(NamedTuple):
    step: str
    priority: tuple[int, ...]
    group_size: int = 1  # the workers that compute
    share: int | None = None  # those and the ones that lend their cores. None takes what is spare


class Assignment(NamedTuple):
    id: int
    step: str
    payload: list[Any]  # a reference to the task, and perhaps its rows of text
    place: int  # in the process group
    group_size: int
    is_on_one_node: bool
    threads: int


@dataclass(order=True)
class _Request:
    order: tuple[tuple[int, ...], int]
    demand: Demand = field(compare=False)
    payload: list[Any] = field(compare=False)
    ended: asyncio.Future = field(compare=False)
    holders: dict[int, list[int]] = field(default_factory=dict)  # as `divide` gives them


def divide(idle: dict[int, str], share: int, group_size: int) -> dict[int, list[int]]:
    """Choose a process group from the idle workers, given with their nodes.

    Each member is returned with the workers whose cores it uses: itself, and some on its node.
    """
    sizes = Counter(idle.values())
    chosen = sorted(idle, key=lambda rank: (-sizes[idle[rank]], idle[rank], rank))[:share]
    each = share // group_size
    parts = (chosen[place * each : (place + 1) * each] for place in range(group_size))
    return {part[0]: [x for x in part if idle[x] == idle[part[0]]] for part in parts}


class TaskQueue:
    def __init__(self, workers: int, cpus: int, lends_cores: bool) -> None:
        self._workers, self._cpus, self._lends_cores = workers, cpus, lends_cores
        self._hardware: dict[int, dict[str, Any]] = {}
        self._is_complete = asyncio.Event()
        self._idle: dict[int, str] = {}
        self._waiting: list[_Request] = []
        self._running: dict[int, _Request] = {}
        self._shards: dict[tuple[str, int], asyncio.Task] = {}
        self._ids = count()
        self._mail = defaultdict[object, asyncio.Queue](asyncio.Queue)
        self._progress: dict[str, tuple[int, str]] = {}

    async def hardware(self) -> list[dict[str, Any]]:
        """Wait for all the workers, and return what each runs on."""
        await self._is_complete.wait()
        return [each for _, each in sorted(self._hardware.items())]

    async def run(self, demand: Demand, payloads: list[list[Any]]) -> Exception | None:
        """Wait for these tasks, or for the first of them to fail."""
        loop = asyncio.get_running_loop()
        requests = [
            _Request((demand.priority, next(self._ids)), demand, each, loop.create_future())
            for each in payloads
        ]
        for each in requests:
            insort(self._waiting, each)
        loop.call_later(GATHERING_SECONDS, self._assign)
        for ended in asyncio.as_completed([each.ended for each in requests]):
            if error := await ended:
                self._waiting = [x for x in self._waiting if x.demand.step != demand.step]
                for each in requests:
                    each.ended.cancel()
                return error
        return None

    async def run_shard(self, demand: Demand, number: int, task: list[Any], rows: Any) -> Any:
        """Ray Data calls again if its process dies, and must then wait for the same task."""
        if (key := (demand.step, number)) not in self._shards:
            self._shards[key] = asyncio.create_task(self.run(demand, [[*task, rows]]))
            self._shards[key].add_done_callback(lambda _: self._shards.pop(key))
        return await asyncio.shield(self._shards[key])

    async def progress(self, steps: list[str]) -> dict[str, tuple[int, str]]:
        """Return for each step how many tasks or rounds of its loop are done, and its last line."""
        self._progress = {step: self._progress[step] for step in steps if step in self._progress}
        return self._progress

    # The rest is for the workers.

    async def join(self, rank: int, node: str, hardware: dict[str, Any]) -> None:
        self._idle[rank], self._hardware[rank] = node, hardware | {"node": node}
        if len(self._hardware) == self._workers:
            self._is_complete.set()

    async def report(self, step: str, done: int, line: str) -> None:
        self._progress[step] = done, line

    async def end(self, id_: int, rank: int, error: Exception | None) -> None:
        request = self._running[id_]
        self._idle |= {each: self._hardware[each]["node"] for each in request.holders.pop(rank)}
        if not request.holders:
            del self._running[id_]
            done, line = self._progress.get(request.demand.step, (0, ""))
            self._progress[request.demand.step] = done + 1, line
        if (error or not request.holders) and not request.ended.done():
            request.ended.set_result(error)
        self._assign()

    async def put(self, address: object, message: Any) -> None:
        self._mail[address].put_nowait(message)

    async def take(self, address: object) -> Any:
        """A worker's assignments come to its rank."""
        return await self._mail[address].get()

    def _assign(self) -> None:
        """A stage waits for short tasks to end, but others may pass one that waits for a stage."""
        place = 0
        while self._idle and place < len(self._waiting):
            demand = self._waiting[place].demand
            spare = len(self._idle) // len(self._waiting) if self._lends_cores else 1
            share = demand.share or max(spare, 1)
            in_stages = sum(each.demand.share or 0 for each in self._running.values())
            if demand.share and share > self._workers - in_stages:
                place += 1
            elif share > len(self._idle):
                return
            else:
                self._start(self._waiting.pop(place), share)

    def _start(self, request: _Request, share: int) -> None:
        demand, id_ = request.demand, request.order[1]
        request.holders, self._running[id_] = divide(self._idle, share, demand.group_size), request
        is_on_one_node = len({self._idle[rank] for rank in request.holders}) == 1
        self._progress.setdefault(demand.step, (0, ""))
        for place, (rank, held) in enumerate(request.holders.items()):
            threads = min(self._cpus * len(held), MAX_THREADS)
            group = place, demand.group_size, is_on_one_node
            self._mail[rank].put_nowait(
                Assignment(id_, demand.step, request.payload, *group, threads)
            )
            for each in held:
                del self._idle[each]
