"""One copy of the model. Short requests, long ones and edits run side by side."""

import asyncio
import os
from collections.abc import Awaitable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from adaptmt.data.text import Pair
from adaptmt.decoding.cores import MAX_THREADS
from adaptmt.decoding.forks import set_num_threads
from adaptmt.decoding.refilling import SharedSearch, shared_search
from adaptmt.errors import AdaptmtError, StorageError
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.datastore import fetched_datastore
from adaptmt.retrieval.editing import PAIRS_A_SHARD, add_pairs, remove_pairs, with_sides
from adaptmt.serving.loaded import Loaded
from adaptmt.serving.package import Package
from adaptmt.serving.server.batching import Batcher
from adaptmt.serving.server.heap import keep_the_heap_small
from adaptmt.serving.server.limits import (
    BATCH_CHARACTERS,
    QUEUED_REQUESTS,
    RefusalError,
    refuse_unless,
)
from adaptmt.serving.server.messages import Translated, Work
from adaptmt.serving.server.privacy import failure_of
from adaptmt.storage.location import locate


class Replica:
    """Its methods return a refusal instead of raising it, which Ray would log with its text."""

    def __init__(self, package: Package, cores: int, replicas: int) -> None:
        keep_the_heap_small()
        self._loaded, self._cores = Loaded(_fetched(package), 1 + QUEUED_REQUESTS), cores
        self._idle_cores = min(cores * replicas, os.process_cpu_count() or 1, MAX_THREADS)
        translator, settings = self._loaded.translator, package.decode
        most = BATCH_CHARACTERS["cpu" if (is_cpu := translator.device.type == "cpu") else "gpu"]
        self._short, self._long = (
            Batcher(self._translate, lambda work: sum(map(len, work.lines)), most) for _ in range(2)
        )
        self._threads, room = ThreadPoolExecutor(QUEUED_REQUESTS), translator.room_for(settings)
        self._shared = None
        if is_cpu:
            self._shared = SharedSearch(translator.model, translator.network, settings, room, cores)
        self._additions = Batcher(self._add, len, PAIRS_A_SHARD)
        self._loaded.review(["1 <b>a</b>"])  # loads what the first request would wait for

    async def translate(self, work: Work) -> list[Translated] | RefusalError:
        if self._shared and work.is_short and not work.is_alone:
            return await _or_refusal(asyncio.wrap_future(self._threads.submit(self._join, work)))
        return await _or_refusal((self._short if work.is_short else self._long)(work))

    async def add(self, pairs: Sequence[Pair]) -> RefusalError | None:
        return await _or_refusal(self._additions(pairs))

    async def remove(self, source: str | None, target: str | None) -> int | RefusalError:
        folders, unwanted = self._loaded.package.datastores, with_sides(source, target)
        removing = asyncio.to_thread(lambda: sum(remove_pairs(x, unwanted) for x in folders))
        return await _or_refusal(removing)

    async def ping(self) -> None:
        pass

    def _join(self, work: Work) -> list[Translated]:
        """On a CPU, a short request has its own thread, and joins the running batch at any step."""
        with shared_search.set(self._shared):
            return self._translate([work])[0]

    def _translate(self, batch: Sequence[Work]) -> list[list[Translated]]:
        is_alone = len(batch) == 1 and batch[0].is_alone
        if (threads := max(self._cores, self._idle_cores * is_alone)) != torch.get_num_threads():
            set_num_threads(threads)
        reviewed = iter(self._loaded.review([line for work in batch for line in work.lines]))
        found = []
        for work in batch:
            matches = self._loaded.matches(work.lines) if work.with_matches else None
            found.append(
                [
                    Translated(text, [(x.kind, x.reason) for x in flags], matches and matches[n])  # type: ignore[arg-type]
                    for n, (text, flags) in enumerate(islice(reviewed, len(work.lines)))
                ]
            )
        return found

    def _add(self, batch: Sequence[Sequence[Pair]]) -> list[None]:
        """The last datastore gets them, since its post-edits win."""
        pairs, translator = [pair for each in batch for pair in each], self._loaded.translator
        fitting = translator.tokenizer.encode_pairs(pairs)
        refuse_unless(len(fitting) == len(pairs), 413, "a pair is too long for the model.")
        add_pairs(self._loaded.package.datastores[-1], translator, pairs)
        return [None] * len(batch)


async def _or_refusal(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except RefusalError as refusal:
        return RefusalError(*refusal.args)
    except (StorageError, OSError) as error:
        return RefusalError(503, str(error))
    except AdaptmtError as error:
        return RefusalError(409, str(error))
    except Exception as error:
        return failure_of(error)


def _fetched(package: Package) -> Package:
    """What lies in S3 is named by its URI, since this may be another node than the driver's."""
    model = package.model
    if locate(model.name).is_remote:
        model = ModelSource.find(model.name, prompt=model.prompt)
    datastores = tuple(fetched_datastore(Path(each)) for each in package.datastores)
    return replace(package, model=model, datastores=datastores)
