"""Making shards searchable, with one of them in memory at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.precision import default_device
from adaptmt.errors import require
from adaptmt.knn import approximate, shard
from adaptmt.knn.approximate import ApproximateIndex
from adaptmt.knn.datastore import Datastore, IndexReport, Origin
from adaptmt.knn.exact import ExactStream
from adaptmt.knn.sources import Sources
from adaptmt.knn.space import Space, Transform, transform_of
from adaptmt.models.model import Model

MAX_EXACT_KEYS = 16_384
RECALL_QUERIES, RECALL_K = 256, 32
KEYS_AT_ONCE = 32_768


class Sample(NamedTuple):
    keys: Tensor
    tokens: Tensor


def gather(shards: Sequence[Path], model: Model, folder: Path, gated: bool = False) -> Datastore:
    """A store over the shards, with what it needs written into `folder`."""
    size, vocabulary = shard.count_keys(shards), model.vocabulary
    require(size > 0, "a datastore would be empty: every pair is too long for the model.")
    names = model.source.name, model.fingerprint, vocabulary.src, vocabulary.tgt
    store = Datastore(*names, size, tuple(shards), (Origin(),) * len(shards))
    sample = sample_of(shards, size)
    if gated:
        space, sources = folder / "space.safetensors", folder / "sources.safetensors"
        Space.fit(*sample).save(space)
        Sources.joined(Sources.in_shard(each, vocabulary) for each in shards).save(sources)
        store = replace(store, space=space, sources=sources)
    if size <= MAX_EXACT_KEYS:
        return store
    index, transform = folder / "index.faiss", transform_of(store.space, torch.device("cpu"))
    report = write_index(shards, sample, transform, index)
    return replace(store, index=index, index_report=report)


def sample_of(shards: Sequence[Path], size: int) -> Sample:
    """Enough keys to train on, from every shard."""
    wanted = approximate.lists_for(size) * approximate.TRAINING_KEYS_A_LIST
    wanted = size if size <= MAX_EXACT_KEYS else wanted
    generator, keys, tokens = torch.Generator().manual_seed(0), [], []
    for each in shards:
        values = shard.read(each, "values")
        count = math.ceil(len(values) * wanted / size)
        rows = torch.randperm(len(values), generator=generator)[:count]
        keys.append(shard.read(each, "keys")[rows])
        tokens.append(values[rows])
    return Sample(torch.cat(keys), torch.cat(tokens))


def chunks_of(shards: Sequence[Path], transform: Transform) -> Iterator[Tensor]:
    for each in shards:
        yield from map(transform, shard.read(each, "keys").split(KEYS_AT_ONCE))


def write_index(
    shards: Sequence[Path], sample: Sample, transform: Transform, path: Path
) -> IndexReport:
    """Recall is measured on the way, for stored keys, each leaving itself out."""
    size, device, training = shard.count_keys(shards), default_device(), transform(sample.keys)
    kind = approximate.kind_for(size, training.size(1), approximate.has_gpu(device))
    index = ApproximateIndex.trained(kind, training, device)
    del training
    own = torch.randint(size, (RECALL_QUERIES,), generator=torch.Generator().manual_seed(1))
    own = own.sort().values
    queries = transform(_keys_at(shards, own))
    exact = ExactStream(queries, RECALL_K + 1)
    for keys in chunks_of(shards, transform):
        index.add(keys)
        exact.add(keys)
    index.save(path)
    found = (exact.ids[:, :, None] == index.search(queries, RECALL_K + 1)[1][:, None]).any(-1)
    recall = found[exact.ids != own[:, None]].float().mean()
    return IndexReport(kind, size, RECALL_K, round(float(recall), 4))


def _keys_at(shards: Sequence[Path], ids: Tensor) -> Tensor:
    """The ids are sorted."""
    found, start = [], 0
    for each in shards:
        keys = shard.read(each, "keys")
        found.append(keys[ids[(ids >= start) & (ids < start + len(keys))] - start])
        start += len(keys)
    return torch.cat(found)
