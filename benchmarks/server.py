"""`adaptmt serve` beside the same work in Python, and under overload. The clients run here."""

import asyncio
import itertools
import random
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp
import psutil
import typer

import adaptmt
from domains import domains_in
from harness import Side, Tally, compare

CLIENTS, SINGLE_LINES, LONG_LINES, EDIT_SECONDS = 32, 60, 500, 2


class InPython:
    def __init__(self, model: str, src: str, tgt: str, datastores: Sequence[Path]) -> None:
        self.translate = adaptmt.load(model, src, tgt, datastores).translate


class Client:
    def __init__(self, url: str, src: str, tgt: str) -> None:
        self._direction = {"source": src, "target": tgt}
        self.session = aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0))

    async def post(self, q: object, path: str = "/translate", **more: str) -> tuple[int, Any]:
        async with self.session.post(path, json={"q": q, **self._direction, **more}) as reply:
            return reply.status, (await reply.json()).get("translatedText")

    async def seconds(self, q: object) -> float:
        began = time.perf_counter()
        assert (await self.post(q))[0] == 200
        return time.perf_counter() - began


@contextmanager
def serving(*options: object) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "adaptmt", "serve", "--port=0", *map(str, options)]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(x[0] for line in server.stderr if (x := re.search(r"http\S+", line))), server
        finally:
            server.terminate()


async def many_clients(client: Client, lines: Sequence[str]) -> Tally:
    left, began = iter(lines), time.perf_counter()

    async def ask() -> None:
        for line in left:
            await client.seconds(line)

    await asyncio.gather(*(ask() for _ in range(CLIENTS)))
    return Tally(f"{CLIENTS} clients, a line a request", time.perf_counter() - began)


async def latencies(client: Client, python: Side, lines: Sequence[str]) -> None:
    extra = []
    for line in lines[:SINGLE_LINES]:
        python.call(alone := Tally(""), "translate", [line])
        await asyncio.sleep(0.02)  # for that side's threads to stop spinning
        extra.append(await client.seconds(line) - alone.seconds)
        await asyncio.sleep(0.02)
    print(f"\nOne client waits {1000 * median(extra):.0f} ms longer than Python, as the median")
    long, waits = asyncio.create_task(client.seconds(lines[:LONG_LINES])), []
    while not (await asyncio.wait([long], timeout=1))[0]:
        waits.append(await client.seconds("Water"))
    print(f"{LONG_LINES} lines take {long.result():.1f} s, and a word meanwhile {max(waits):.2f} s")


async def overload(
    client: Client, server: psutil.Process, lines: Sequence[str], rate: float, minutes: int
) -> None:
    """Each request has its own placeholder, by which a crossed reply would show."""
    counts, edits, began = Counter[object](), dict[str, str](), time.monotonic()

    async def ask(number: int) -> None:
        status, text = await client.post(f"{lines[number % len(lines)]} {{n{number}}}")
        counts[status if status != 200 or f"{{n{number}}}" in text else "crossed"] += 1

    async def edit(number: int) -> None:
        source, target = f"Rule {number} applies.", f"Edit {number}."
        status, _ = await client.post(source, "/suggest", s=target)
        counts[f"edit {status}"] += 1
        edits.update({source: target} if status == 200 else {})

    async with asyncio.TaskGroup() as group:
        for second in range(60 * minutes):
            for number in range(int(second * rate), int((second + 1) * rate)):
                group.create_task(ask(number))
            if second % EDIT_SECONDS == 0:
                group.create_task(edit(second))
            if second == 30 * minutes:
                replicas(server)[0].kill()
            if second % 60 == 59:
                gigabytes = await asyncio.to_thread(memory_of, server) / 1e9
                print(
                    f"  minute {second // 60 + 1}: {gigabytes:.2f} GB, {dict(counts)}", flush=True
                )
            await asyncio.sleep(began + second + 1 - time.monotonic())
    _, found = await client.post(list(edits))
    lost = sum(x != y for x, y in zip(found, edits.values(), strict=True))
    print(f"{int(60 * minutes * rate):,} requests: {dict(counts)}; {lost} edits were lost")


def replicas(server: psutil.Process) -> list[psutil.Process]:
    return [x for x in server.children(recursive=True) if x.name().startswith("ray::ServeRep")]


def memory_of(server: psutil.Process) -> int:
    total = 0
    for each in itertools.chain([server], server.children(recursive=True)):
        with suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total


def main(
    data: Path,
    model: str = "google-t5/t5-small",
    src: str = "en",
    tgt: str = "de",
    lines: int = 100,
    datastore: Path | None = None,
    minutes: int = 0,
) -> None:
    """Take the first LINES of each test set. The overload, if it has MINUTES, edits DATASTORE."""
    sources = [x for y in domains_in(data, src, tgt) for x in y.test.head(lines).sources.lines]
    random.Random(0).shuffle(sources := list(dict.fromkeys(sources)))
    options = ["--model", model, "--src", src, "--tgt", tgt]
    options += ["--datastore", datastore] if datastore else []

    async def measure(url: str, server: psutil.Process) -> None:
        async with (client := Client(url, src, tgt)).session:
            await many_clients(client, sources[:CLIENTS])
            served = await many_clients(client, sources)
            if minutes:
                return await overload(
                    client, server, sources, 2 * len(sources) / served.seconds, minutes
                )
            with Side(InPython, model, src, tgt, [datastore] if datastore else []) as python:
                python.call(None, "translate", sources[:CLIENTS])
                python.call(bulk := Tally("translate, in bulk"), "translate", sources)
                compare("Throughput", len(sources), "sentences", [bulk, served])
                return await latencies(client, python, sources)

    with serving(*options) as running:
        asyncio.run(measure(*running))


if __name__ == "__main__":
    typer.run(main)
