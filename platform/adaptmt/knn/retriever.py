"""A datastore loaded for search."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.knn import shard
from adaptmt.knn.approximate import ApproximateIndex
from adaptmt.knn.datastore import Datastore
from adaptmt.knn.exact import ExactIndex
from adaptmt.knn.indexing import chunks_of
from adaptmt.knn.sources import Sources, signatures
from adaptmt.knn.space import transform_of
from adaptmt.knn.trust import FUZZY_MATCH
from adaptmt.models.batch import Tokens

# A GPU scans this many unit vectors itself, so that no step waits for FAISS and the host.
MAX_SCANNED_KEYS = {"cpu": 0, "cuda": 2_000_000}


class Neighbours(NamedTuple):
    """All are [queries, k], nearest first."""

    distances: Tensor
    ids: Tensor
    tokens: Tensor


class Retriever:
    def __init__(self, datastore: Datastore, device: torch.device) -> None:
        def read(name: str) -> Tensor:
            return torch.cat([shard.read(each, name) for each in datastore.shards]).to(device)

        self.datastore, self.device = datastore, device
        self.values, self._pairs = read("values"), torch.repeat_interleave(read("lengths"))
        self._transform = transform_of(datastore.space, device)
        self._index: ExactIndex | ApproximateIndex
        if not datastore.index:
            self._index = ExactIndex(self._transform(read("keys")))
        elif datastore.space and datastore.size <= MAX_SCANNED_KEYS[device.type]:
            chunks = chunks_of(datastore.shards, self._transform)
            self._index = ExactIndex(torch.cat([each.half() for each in chunks]), torch.float16)
        else:
            self._index = ApproximateIndex.load(datastore.index, device)

    @cached_property
    def eos(self) -> int:
        return int(self.values[-1])

    @cached_property
    def sources(self) -> Sources:
        assert self.datastore.sources, "only a store made for a gate has these"
        return Sources.load(self.datastore.sources, self.device)

    def matches(self, sentences: Mapping[str, Tokens]) -> dict[str, str]:
        """For those that have one, the stored source that is a fuzzy match.

        A store without a gate knows only exact ones.
        """
        if not self.datastore.sources:
            return {each: each for each in sentences if hash(each) in self._source_hashes}
        numbers = {}
        for text, signature in zip(sentences, signatures([*sentences.values()]), strict=True):
            best, number = self.sources.closest(signature.to(self.device))
            if best >= FUZZY_MATCH[0]:
                numbers[text] = number
        pairs = self.datastore.pairs_at(set(numbers.values())) if numbers else {}
        return {text: pairs[number][0][0] for text, number in numbers.items()}

    @cached_property
    def _source_hashes(self) -> set[int]:
        return {hash(pair[0]) for each in self.datastore.shards for pair in shard.read_pairs(each)}

    def search(self, states: Tensor, k: int) -> Neighbours:
        distances, ids = self._index.search(self._transform(states), k)
        return Neighbours(distances, ids, self.values[ids].long())

    def pairs_of(self, ids: Tensor) -> Tensor:
        """The number of the pair that each key came from, counted over all the shards."""
        return self._pairs[ids].long()

    def tokens_before(self, ids: Tensor, count: int) -> Tensor:
        """[..., count], latest first. An end of sentence comes before each pair's first token."""
        steps = torch.arange(1, count + 1, device=ids.device)
        return self.values.take((ids[..., None] - steps).clamp(min=-1))
