"""Index a stream of synthetic keys under a memory cap, and measure the result.

    python benchmarks/large_store.py --keys 20000000 --folder SCRATCH

It needs 1.1 kB of disk a key, and deletes what it wrote.
"""

import argparse
import json
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from adaptmt.retrieval import indexing, shard
from adaptmt.retrieval.datastore import Datastore, Origin, numbered
from adaptmt.retrieval.projection import LdaProjection
from adaptmt.retrieval.retriever import Retriever

WIDTH, CLUSTERS, BASES, FREEDOM, NOISE = 512, 20_000, 64, 16, 0.1
SHARD_KEYS, SENTENCE_KEYS = 128_000, 40
QUERIES, BATCH, K = 8192, 256, 32


class Clusters:
    """Each token is a cluster, as common as Zipf's law says, that varies in a few directions."""

    def __init__(self) -> None:
        self.centres = torch.randn(CLUSTERS, WIDTH)
        self.bases = torch.randn(BASES, FREEDOM, WIDTH) / FREEDOM**0.5
        self.rates = 1 / (torch.arange(CLUSTERS) + 10.0)

    def draw(self, size: int) -> tuple[Tensor, Tensor]:
        tokens = torch.multinomial(self.rates, size, replacement=True)
        keys = torch.randn(size, WIDTH).mul_(NOISE).add_(self.centres[tokens])
        for number, basis in enumerate(self.bases):
            rows = (tokens % BASES == number).nonzero()[:, 0]
            keys.index_add_(0, rows, torch.randn(len(rows), FREEDOM) @ basis)
        return keys.half(), tokens.int()


def stream(clusters: Clusters, size: int, folder: Path) -> Iterator[Path]:
    for number, start in enumerate(range(0, size, SHARD_KEYS)):
        keys, values = clusters.draw(min(SHARD_KEYS, size - start))
        lengths = torch.tensor([len(each) for each in values.split(SENTENCE_KEYS)]).int()
        tensors = {"keys": keys, "values": values, "lengths": lengths}
        shard.save(folder / str(number), tensors, [("", "")] * len(lengths))
        yield folder / str(number)


def measure(wanted: int, folder: Path) -> dict[str, object]:
    clusters, started = Clusters(), time.perf_counter()
    shards = tuple(stream(clusters, wanted, folder))
    written = time.perf_counter()
    size, space = shard.count_keys(shards), folder / "space"
    sample = indexing.sample_of(shards, size)
    LdaProjection.fit(*sample).save(space)
    store = Datastore("", "", "", "", size, shards, (Origin(),) * len(shards), space=space)
    store = indexing.indexed(
        store, sample, folder / "index", numbered(folder, "codes", len(shards))
    )
    indexed, index_bytes = (
        time.perf_counter(),
        sum(x.stat().st_size for x in (store.index, *store.codes)),
    )

    retriever, (queries, _) = Retriever(store, torch.device("cpu")), clusters.draw(QUERIES)
    loaded = time.perf_counter()
    for batch in queries.split(BATCH):
        retriever.search(batch, K)
    return store.index_report._asdict() | {
        "writing_seconds": round(written - started),
        "indexing_seconds": round(indexed - written),
        "loading_seconds": round(loaded - indexed, 1),
        "queries_a_second": round(QUERIES / (time.perf_counter() - loaded)),
        "index_bytes_a_key": round(index_bytes / size, 1),
        "disk_gb": round(sum(x.stat().st_size for x in folder.rglob("*")) / 1e9, 2),
        "peak_resident_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9, 2),
        "threads": torch.get_num_threads(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=2_000_000)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()))
    parser.add_argument("--memory-gb", type=float, default=6, help="Allocating more then fails.")
    options = parser.parse_args()
    needed, free = options.keys * (2 * WIDTH + 100), shutil.disk_usage(options.folder).free
    if needed > free:
        parser.error(f"{options.folder} has {free / 1e9:.0f} GB free of {needed / 1e9:.0f} needed")
    resource.setrlimit(resource.RLIMIT_DATA, (int(options.memory_gb * 1e9),) * 2)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        print(json.dumps(measure(options.keys, Path(folder)), indent=1))


if __name__ == "__main__":
    main()
