"""Adding pairs to a datastore and removing them, with nothing encoded twice.

An edit writes new files and then the manifest, so an interrupted one changes nothing. Whatever the
manifest no longer names is deleted afterwards.
"""

import shlex
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor

from adaptmt.corpus.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require
from adaptmt.files import exclusively, remove
from adaptmt.knn import indexing, shard
from adaptmt.knn.approximate import ApproximateIndex
from adaptmt.knn.datastore import SHARDS, WORK, Datastore, Origin
from adaptmt.knn.sources import Sources
from adaptmt.knn.space import transform_of
from adaptmt.paths import children

CPU = torch.device("cpu")
PAIRS_A_SHARD = 4096
OUTGROWN = 4  # an index is trained again once it holds this many times the keys it was made for


def post_edits(store: Datastore) -> dict[str, tuple[str, Origin]]:
    """The newest added translation of each source."""
    return {
        source: (target, origin)
        for folder, origin in zip(store.shards, store.origins, strict=True)
        if origin.post_edit
        for source, target in shard.read_pairs(folder)
    }


def add_pairs(
    folder: Path, translator: Translator, pairs: Sequence[Pair], file: str | None = None
) -> tuple[int, int]:
    """How many were added, and how many were too long. Adding the same again changes nothing."""
    with _opened(folder) as store:
        store.check(translator.model, folder)
        origin, current, fresh = Origin(file, post_edit=True), post_edits(store), []
        for source, target in pairs:
            if current.get(source) != (target, origin):
                current[source] = target, origin
                fresh.append((source, target))
        fitting = [fresh[index] for index in translator.vocabulary.encode_pairs(fresh)]
        new = []
        for some in batched(fitting, PAIRS_A_SHARD):
            new.append(_new_path(folder / SHARDS))
            shard.write(new[-1], translator, some)
        if new:
            origins = store.origins + (origin,) * len(new)
            added = (Sources.in_shard(each, translator.vocabulary) for each in new)
            store = replace(store, shards=(*store.shards, *new), origins=origins)
            _commit(folder, store, lambda old: Sources.joined([old, *added]), added=new)
        return len(fitting), len(fresh) - len(fitting)


def remove_pairs(folder: Path, unwanted: Callable[[Pair, Origin], bool]) -> int:
    """How many were removed."""
    with _opened(folder) as store:
        shards, origins, masks, lengths = [], [], [], []
        for each, origin in zip(store.shards, store.origins, strict=True):
            kept = [not unwanted(pair, origin) for pair in shard.read_pairs(each)]
            masks.append(torch.tensor(kept, dtype=torch.bool))
            lengths.append(shard.read(each, "lengths"))
            if any(kept):
                origins.append(origin)
                shards.append(each if all(kept) else _new_path(folder / SHARDS))
                if not all(kept):
                    shard.write_part(shards[-1], each, masks[-1])
        count = sum(int((~mask).sum()) for mask in masks)
        if count:
            left = torch.cat(masks)
            ids = (~left).repeat_interleave(torch.cat(lengths)).nonzero()[:, 0]
            store = replace(store, shards=tuple(shards), origins=tuple(origins))
            _commit(folder, store, lambda old: old.only(left), removed=ids)
        return count


def _commit(
    folder: Path,
    store: Datastore,
    change_sources: Callable[[Sources], Sources],
    added: Sequence[Path] = (),
    removed: Tensor | None = None,
) -> None:
    """`store` has the new shards, and everything else as it was."""
    size, transform = shard.count_keys(store.shards), transform_of(store.space, CPU)
    report = store.index_report
    if store.sources:
        sources = _new_path(folder, "sources-{}.safetensors")
        change_sources(Sources.load(store.sources, CPU)).save(sources)
        store = replace(store, sources=sources)
    if size <= indexing.MAX_EXACT_KEYS:
        replace(store, size=size, index=None, index_report=None).save(folder)
        return
    index = _new_path(folder, "index-{}.faiss")
    if store.index is None or size > OUTGROWN * (report.keys if report else store.size):
        sample = indexing.sample_of(store.shards, size)
        report = indexing.write_index(store.shards, sample, transform, index)
    else:
        edited = ApproximateIndex.load(store.index, CPU)
        if removed is not None:
            edited.remove(removed)
        for keys in indexing.chunks_of(added, transform):
            edited.add(keys)
        edited.save(index)
    replace(store, size=size, index=index, index_report=report).save(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[Datastore]:
    store = Datastore.open(folder)
    require(
        all(x.is_relative_to(folder.resolve()) for x in (*store.shards, *store.files.values())),
        f"{folder} belongs to a run, whose steps never change. Edit a copy: adaptmt datastore "
        f"copy {shlex.quote(str(folder))} --out NEW_DIR",
    )
    with exclusively(folder / ".lock", f"another command is editing {folder}. Wait for it."):
        try:
            yield Datastore.open(folder)
        finally:
            _sweep(folder.resolve(strict=True))


def _sweep(folder: Path) -> None:
    store = Datastore.open(folder)
    patterns = "index*.faiss", "sources*.safetensors", WORK
    found = {path for pattern in patterns for path in children(folder, pattern)}
    for path in found.union(children(folder / SHARDS)) - {*store.shards, *store.files.values()}:
        remove(path)


def _new_path(folder: Path, pattern: str = "{}") -> Path:
    return folder.resolve() / pattern.format(uuid.uuid4().hex[:8])
