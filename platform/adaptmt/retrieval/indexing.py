"""Making shards searchable, with one of them in memory at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from adaptmt.decoding.precision import default_device
from adaptmt.errors import require
from adaptmt.models.model import Model
from adaptmt.retrieval import approximate, shard
from adaptmt.retrieval.approximate import ApproximateIndex, Quantizer
from adaptmt.retrieval.datastore import Datastore, IndexReport, Origin, numbered
from adaptmt.retrieval.exact import ExactStream
from adaptmt.retrieval.projection import LdaProjection, Transform, transform_of
from adaptmt.retrieval.sources import Sources
from adaptmt.retrieval.tensor_files import write_tensors

MAX_EXACT_KEYS = 16_384
RECALL_QUERIES, RECALL_K = 256, 32
KEYS_AT_ONCE = 32_768


class Sample(NamedTuple):
    keys: Tensor
    tokens: Tensor


def gather(shards: Sequence[Path], model: Model, folder: Path, gated: bool = False) -> Datastore:
    """Return a datastore over the shards, and write what else it needs into `folder`."""
    size, tokenizer = shard.count_keys(shards), model.tokenizer
    require(
        size > 0,
        "a datastore would be empty: every pair is too long for the model, or has a "
        "back-translation that failed a check.",
    )
    names = model.source.pinned_name, model.fingerprint, tokenizer.src, tokenizer.tgt
    sources = numbered(folder, "sources", len(shards))
    for each, path in zip(shards, sources, strict=True):
        Sources.in_shard(each, tokenizer).save(path)
    origins, prompt = (Origin(),) * len(shards), tokenizer.template
    datastore = Datastore(*names, size, tuple(shards), origins, sources=sources, prompt=prompt)
    sample = sample_of(shards, size)
    if gated:
        LdaProjection.fit(*sample).save(space := folder / "space.safetensors")
        datastore = replace(datastore, space=space)
    if size <= MAX_EXACT_KEYS:
        return datastore
    return indexed(
        datastore, sample, folder / "index.faiss", numbered(folder, "codes", len(shards))
    )


def sample_of(shards: Sequence[Path], size: int) -> Sample:
    """Return enough keys to train on, from every shard."""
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


def write_codes(path: Path, quantizer: Quantizer, chunks: Iterable[Tensor]) -> None:
    write_tensors(path, {"codes": torch.cat([quantizer.encode(each) for each in chunks])})


def indexed(
    datastore: Datastore, sample: Sample, index: Path, codes: tuple[Path, ...]
) -> Datastore:
    """Return the datastore with a new index, which is written to these paths.

    Recall is measured on the way, for stored keys, each leaving itself out.
    """
    device, transform = default_device(), transform_of(datastore.space, torch.device("cpu"))
    training = transform(sample.keys)
    kind = approximate.kind_for(datastore.size, training.size(1), approximate.has_gpu(device))
    quantizer = Quantizer.trained(kind, training, device)
    quantizer.save(index)
    del training
    own = torch.randint(
        datastore.size, (RECALL_QUERIES,), generator=torch.Generator().manual_seed(1)
    )
    own = own.sort().values
    queries = transform(_keys_at(datastore.shards, own))
    exact = ExactStream(queries, RECALL_K + 1)

    def searched(keys: Tensor) -> Tensor:
        exact.add(keys)
        return keys

    for each, path in zip(datastore.shards, codes, strict=True):
        write_codes(path, quantizer, map(searched, chunks_of([each], transform)))
    _, ids = ApproximateIndex(index, codes, device).search(queries, RECALL_K + 1)
    recall = (exact.ids[:, :, None] == ids[:, None]).any(-1)[exact.ids != own[:, None]]
    report = IndexReport(kind, datastore.size, RECALL_K, round(float(recall.float().mean()), 4))
    return replace(datastore, index=index, codes=codes, index_report=report)


def _keys_at(shards: Sequence[Path], ids: Tensor) -> Tensor:
    """Return the keys with these ids, which are sorted."""
    found, start = [], 0
    for each in shards:
        keys = shard.mapped_keys(each)
        found.append(
            torch.tensor(keys[(ids[(ids >= start) & (ids < start + len(keys))] - start).numpy()])
        )
        start += len(keys)
    return torch.cat(found)
