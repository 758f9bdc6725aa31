"""Continuous batching: a CPU's batch takes new sentences as its old ones end.

A step reads all the weights however few beams it has, so a full batch costs less for each.
"""

import math
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from itertools import batched

import torch

from adaptmt.decoding.forks import set_num_threads
from adaptmt.decoding.search import Hypothesis, Request, Search, fetched, kind_of
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.models.batch import Tokens
from adaptmt.models.model import Model
from adaptmt.models.network import Network

# A shorter sentence counts as this long, because a row's logits cost the same at any length.
MIN_LENGTH = {"cpu": 64, "cuda": 32}
REFILLED_SHARE = 0.25  # of a batch. Sources are encoded faster together
BATCHES_A_SHARE, SMALLEST_SHARE = 4, 1 / 8


def size_of(source: Tokens) -> int:
    return max(len(source), MIN_LENGTH["cpu"])


def shares(sources: Sequence[Tokens], room: int, cores: int) -> list[list[int]]:
    """Return indexes, longest first. Each range of lengths is dealt out evenly to the cores."""
    batches = sum(map(size_of, sources)) / room
    cores = max(min(cores, int(batches / SMALLEST_SHARE)), 1)
    in_a_range = math.ceil(len(sources) / (math.ceil(batches / BATCHES_A_SHARE / cores) or 1))
    longest_first = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
    ranges = batched(longest_first, in_a_range or 1)
    return [[*each[first::cores]] for each in ranges for first in range(min(cores, len(each)))]


@torch.inference_mode()
def decoded(
    model: Model, network: Network, requests: Sequence[Request], room: float
) -> list[Hypothesis]:
    search, waiting, ended = Search(model, network, requests[0].settings), deque(requests), []
    while waiting or search.requests:
        if taken := _taken(search, waiting, room, REFILLED_SHARE):
            search.add(taken)
        while not (some := search.step()):
            pass
        ended.append(some)
    found = fetched(ended, model)
    return [found[each] for each in requests]


def _taken(search: Search, waiting: deque[Request], room: float, least: float) -> list[Request]:
    """Take what fits, if the share `least` of the batch is free. An empty one takes any length."""
    used, taken = sum(size_of(each.source) for each in search.requests) if waiting else 0, []
    if used <= room * (1 - least):
        while waiting and (not used or used + size_of(waiting[0].source) <= room):
            taken.append(waiting.popleft())
            used += size_of(taken[-1].source)
    return taken


class SharedSearch:
    """A thread whose one batch serves all the threads that have it as their `shared_search`."""

    def __init__(
        self, model: Model, network: Network, settings: DecodeSettings, room: int, cores: int
    ) -> None:
        self._model, self._network, self._settings, self._room = model, network, settings, room
        self._waiting, self._futures = deque[Request](), dict[Request, Future[Hypothesis]]()
        self._arrival = threading.Event()
        threading.Thread(target=self._run, args=(cores,), daemon=True).start()

    def takes(self, settings: DecodeSettings) -> bool:
        return kind_of(settings) == kind_of(self._settings)

    def decoded(self, requests: Sequence[Request]) -> list[Hypothesis]:
        """If the batch fails, each caller searches alone, so that only the one at fault fails."""
        futures = {each: Future[Hypothesis]() for each in requests}
        self._futures.update(futures)
        self._waiting.extend(requests)
        self._arrival.set()
        if any(each.exception() for each in futures.values()):
            return decoded(self._model, self._network, requests, self._room)
        return [each.result() for each in futures.values()]

    @torch.inference_mode()
    def _run(self, cores: int) -> None:
        set_num_threads(cores)
        while self._arrival.wait():
            self._arrival.clear()
            admitted = set[Request]()
            try:
                self._work_off(admitted)
            except Exception as error:
                for each in admitted:
                    self._futures.pop(each).set_exception(error)
                self._arrival.set()

    def _work_off(self, admitted: set[Request]) -> None:
        search = Search(self._model, self._network, self._settings)
        while self._waiting or admitted:
            if taken := _taken(search, self._waiting, self._room, 0):
                admitted.update(taken)
                search.add(taken)
            if ended := search.step():
                for request, found in fetched([ended], self._model).items():
                    admitted.remove(request)
                    self._futures.pop(request).set_result(found)


shared_search = ContextVar[SharedSearch | None]("shared_search", default=None)
