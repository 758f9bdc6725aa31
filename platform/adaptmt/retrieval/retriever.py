"""A datastore loaded for search."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from adaptmt.data.text import Pair
from adaptmt.models.batch import Tokens
from adaptmt.retrieval import shard
from adaptmt.retrieval.approximate import ApproximateIndex
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.exact import ExactIndex
from adaptmt.retrieval.indexing import chunks_of
from adaptmt.retrieval.lexicon import Lexicon
from adaptmt.retrieval.projection import transform_of
from adaptmt.retrieval.sources import Sources
from adaptmt.retrieval.tensor_files import require_sound

# A GPU scans this many unit vectors itself, so that no step waits for FAISS and the host.
MAX_SCANNED_KEYS = {"cpu": 0, "cuda": 2_000_000}
RUN_TOKENS = 8  # so many in a row are seldom a stored target's by chance


class Neighbours(NamedTuple):
    """All are [queries, k], nearest first."""

    distances: Tensor
    ids: Tensor
    tokens: Tensor


class Retriever:
    def __init__(
        self, datastore: Datastore, device: torch.device, vocabulary_size: int = 2**31 - 1
    ) -> None:
        self.datastore, self.device, shards = datastore, device, datastore.shards
        targets = (shard.read_targets(each, vocabulary_size) for each in shards)
        self.values, lengths = (torch.cat(each).to(device) for each in zip(*targets, strict=True))
        self._pairs = torch.repeat_interleave(lengths)
        self._keys = [shard.mapped_keys(each) for each in shards]
        self._starts = torch.tensor([0, *map(len, self._keys)]).cumsum(0)
        self._transform = transform_of(datastore.space, device)
        self._index = self._load_index()

    def _load_index(self) -> ExactIndex | ApproximateIndex:
        datastore = self.datastore
        chunks = (each.to(self.device) for each in chunks_of(datastore.shards, self._transform))
        if not datastore.index:
            return ExactIndex(torch.cat(list(chunks)))
        if datastore.space and datastore.size <= MAX_SCANNED_KEYS[self.device.type]:
            return ExactIndex(torch.cat([each.half() for each in chunks]), torch.float16)
        index = ApproximateIndex(datastore.index, datastore.codes, self.device)
        require_sound(index.size == len(self.values), datastore.index, "the number of keys")
        return index

    @cached_property
    def eos(self) -> int:
        return int(self.values[-1])

    @cached_property
    def sources(self) -> Sources:
        found = Sources.joined(map(Sources.load, self.datastore.sources))
        return replace(found, signatures=found.signatures.to(self.device))

    @cached_property
    def pairs(self) -> list[Pair]:
        return [pair for each in self.datastore.shards for pair in shard.read_pairs(each)]

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(self.pairs)

    def take_over_from(self, earlier: Self) -> None:
        """Keep what was counted before an edit, so that adding a pair stays quick."""
        if "lexicon" in vars(earlier):
            self.lexicon = Lexicon(self.pairs, earlier.lexicon)

    def pair_up_to(self, key: int) -> tuple[Pair, Tokens]:
        """Return the pair that a key came from, and its target's tokens up to that key's."""
        numbers, values = self._on_the_host
        first = numbers.searchsorted(number := numbers[key])
        return self.pairs[number], values[first : key + 1].tolist()

    @cached_property
    def _on_the_host(self) -> tuple[np.ndarray, np.ndarray]:
        """Each key's pair and token, since reading one from a GPU would make the host wait."""
        return self._pairs.cpu().numpy(), self.values.cpu().numpy()

    def holds_a_run_of(self, tokens: Tokens) -> bool:
        """Tell whether a stored target has any `RUN_TOKENS` of these in a row."""
        runs = _hashed_runs(np.array(tokens, np.int64))
        return bool((self._runs.searchsorted(runs) < self._runs.searchsorted(runs, "right")).any())

    @cached_property
    def _runs(self) -> np.ndarray:
        return np.sort(_hashed_runs(self._on_the_host[1]))

    def keys_at(self, ids: Tensor) -> Tensor:
        """Return the decoder states that these keys were made from."""
        numbers = torch.bucketize(ids := ids.cpu(), self._starts, right=True) - 1
        places = zip(numbers.tolist(), (ids - self._starts[numbers]).tolist(), strict=True)
        found = np.stack([self._keys[number][row] for number, row in places])
        return torch.from_numpy(found).to(self.device).float()

    def search(self, states: Tensor, k: int) -> Neighbours:
        distances, ids = self._index.search(self._transform(states), k)
        return Neighbours(distances, ids, self.values[ids].long())

    def pairs_of(self, ids: Tensor) -> Tensor:
        """Return the number of the pair that each key came from, counted over all the shards."""
        return self._pairs[ids].long()

    def tokens_before(self, ids: Tensor, count: int) -> Tensor:
        """Return [..., count], latest first. Each pair follows an end of sentence."""
        steps = torch.arange(1, count + 1, device=ids.device)
        return self.values.take((ids[..., None] - steps).clamp(min=-1))


def _hashed_runs(tokens: np.ndarray) -> np.ndarray:
    hashes = np.zeros(max(len(tokens) - RUN_TOKENS + 1, 0), np.int64)
    for start in range(RUN_TOKENS):
        hashes *= 1_000_003  # it is larger than any vocabulary
        hashes += tokens[start : start + len(hashes)]
    return hashes
