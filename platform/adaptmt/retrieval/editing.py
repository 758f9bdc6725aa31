"""Adding pairs to a datastore and removing them, with nothing encoded twice.

An edit writes the files of the shards that it changes and then the manifest, so an interrupted one
changes nothing. Only an edit that has succeeded deletes what was there before it.
"""

import re
import shlex
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor

from adaptmt.data.normalising import plain_pair
from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import require
from adaptmt.retrieval import indexing, shard
from adaptmt.retrieval.approximate import Quantizer
from adaptmt.retrieval.datastore import BY_SHARD, WORK, Datastore, Origin
from adaptmt.retrieval.projection import transform_of
from adaptmt.retrieval.sources import Sources
from adaptmt.retrieval.tensor_files import read_tensor, write_tensors
from adaptmt.storage.files import exclusively, is_draft, remove
from adaptmt.storage.paths import children

CPU = torch.device("cpu")
PAIRS_A_SHARD, MERGED_PAIRS = 4096, 256
PATIENCE_SECONDS = 30  # for another edit, such as a server's, to end
OUTGROWN = 4  # an index is trained again once it holds this many times the keys it was made for
# The names that builds and edits give. Anything else in the folder is the user's.
OUR_NAME = re.compile(
    r"(shards|sources|codes)/(\d{5}|[\da-f]{8})(\.safetensors)?"
    r"|(index|sources)(-[\da-f]{8})?\.(faiss|safetensors)"
)


def add_pairs(
    folder: Path, translator: Translator, pairs: Sequence[Pair], file: str | None = None
) -> tuple[int, int]:
    """Return how many were added, and how many were too long. Adding them again does nothing."""
    with _opened(folder) as datastore:
        datastore.check(translator.model, folder)
        origin, current, fresh = Origin(file, post_edit=True, real=True), _post_edits(datastore), []
        for source, target in pairs:
            if current.get(source) != (target, origin):
                current[source] = target, origin
                fresh.append((source, target))
        fitting = [fresh[index] for index in translator.tokenizer.encode_pairs(fresh)]
        if fitting:
            datastore = _split_by_shard(folder, datastore)
            for some in batched(fitting, PAIRS_A_SHARD):
                datastore = _with_shard(folder, datastore, translator, some, origin)
            _commit(folder, datastore)
        return len(fitting), len(fresh) - len(fitting)


def remove_pairs(folder: Path, unwanted: Callable[[Pair, Origin], bool]) -> int:
    """Return how many were removed."""
    with _opened(folder) as datastore:
        masks = [
            torch.tensor([not unwanted(pair, origin) for pair in shard.read_pairs(each)]).bool()
            for each, origin in zip(datastore.shards, datastore.origins, strict=True)
        ]
        count = sum(int((~kept).sum()) for kept in masks)
        if count:
            datastore = _split_by_shard(folder, datastore)
            for number, kept in reversed(list(enumerate(masks))):
                datastore = datastore if kept.all() else _with_only(folder, datastore, number, kept)
            _commit(folder, datastore)
        return count


def with_sides(source: str | None, target: str | None) -> Callable[[Pair, Origin], bool]:
    """Return a test for the pairs that have the sides which are given."""
    return lambda pair, _: all(
        wanted in (None, side)
        for wanted, side in zip((source, target), plain_pair(pair), strict=True)
    )


def _post_edits(datastore: Datastore) -> dict[str, tuple[str, Origin]]:
    """Return the newest added translation of each source."""
    return {
        source: (target, origin)
        for folder, origin in zip(datastore.shards, datastore.origins, strict=True)
        if origin.post_edit
        for source, target in shard.read_pairs(folder)
    }


def _with_shard(
    folder: Path,
    datastore: Datastore,
    translator: Translator,
    pairs: Sequence[Pair],
    origin: Origin,
) -> Datastore:
    """A small last shard of the same origin takes them, or each post-edit would slow loading."""
    tensors, kept = shard.entries(translator, pairs)
    if datastore.origins[-1:] == (origin,):
        earlier = shard.read_pairs(last := datastore.shards[-1])
        if len(earlier) + len(kept) <= MERGED_PAIRS:
            tensors = {k: torch.cat([shard.read(last, k), x]) for k, x in tensors.items()}
            kept, nothing = [*earlier, *kept], torch.zeros(len(earlier), dtype=torch.bool)
            datastore = _with_only(folder, datastore, len(datastore.shards) - 1, nothing)
    shard.save(new := _new_path(folder, "shards"), tensors, kept)
    if datastore.sources or not datastore.shards:
        Sources.in_shard(new, translator.tokenizer).save(path := _new_path(folder, "sources"))
        datastore = replace(datastore, sources=(*datastore.sources, path))
    if datastore.index:
        keys = indexing.chunks_of([new], transform_of(datastore.space, CPU))
        indexing.write_codes(
            path := _new_path(folder, "codes"), Quantizer.load(datastore.index), keys
        )
        datastore = replace(datastore, codes=(*datastore.codes, path))
    return replace(datastore, shards=(*datastore.shards, new), origins=(*datastore.origins, origin))


def _with_only(folder: Path, datastore: Datastore, number: int, kept: Tensor) -> Datastore:
    """Replace a shard by one with the pairs where `kept` is true, or by none if there are none."""
    fields = {name: list(getattr(datastore, name)) for name in ("origins", *BY_SHARD)}
    if kept.any():
        new, old = {name: _new_path(folder, name) for name in BY_SHARD}, datastore.shards[number]
        shard.write_part(new["shards"], old, kept)
        if datastore.sources:
            Sources.load(datastore.sources[number]).only(kept).save(new["sources"])
        if datastore.codes:
            by_token = kept.repeat_interleave(shard.read(old, "lengths"))
            codes = read_tensor(datastore.codes[number], "codes")[by_token]
            write_tensors(new["codes"], {"codes": codes})
    for name, values in fields.items():
        if values and not kept.any():
            del values[number]
        elif values and name in BY_SHARD:
            values[number] = new[name]
    return replace(datastore, **{name: tuple(values) for name, values in fields.items()})  # type: ignore[arg-type]


def _split_by_shard(folder: Path, datastore: Datastore) -> Datastore:
    """Format 2 has one file of all the sources, and one of all the codes, which is dropped here."""
    if datastore.sources and len(datastore.sources) != len(datastore.shards):
        whole = Sources.load(*datastore.sources)
        counts, paths = (
            map(shard.count_pairs, datastore.shards),
            _new_paths(folder, "sources", datastore),
        )
        for sources, path in zip(whole.split(list(counts)), paths, strict=True):
            sources.save(path)
        datastore = replace(datastore, sources=paths)
    return datastore if datastore.codes else replace(datastore, index=None)


def _commit(folder: Path, datastore: Datastore) -> None:
    datastore = replace(datastore, size=shard.count_keys(datastore.shards))
    report = datastore.index_report
    if datastore.size <= indexing.MAX_EXACT_KEYS:
        datastore = replace(datastore, index=None, codes=(), index_report=None)
    elif not (datastore.index and report) or datastore.size > OUTGROWN * report.keys:
        index = folder.resolve() / f"index-{uuid.uuid4().hex[:8]}.faiss"
        sample = indexing.sample_of(datastore.shards, datastore.size)
        datastore = indexing.indexed(
            datastore, sample, index, _new_paths(folder, "codes", datastore)
        )
    datastore.save(folder)


def require_editable(folder: Path) -> None:
    require(
        all(each.is_relative_to(folder.resolve()) for each in Datastore.open(folder).paths),
        f"{folder} belongs to a run, whose steps never change. Edit a copy: adaptmt datastore "
        f"copy {shlex.quote(str(folder))} --out NEW_DIR",
    )


@contextmanager
def _opened(folder: Path) -> Iterator[Datastore]:
    require_editable(folder)
    refusal = f"another command is editing {folder}. Wait for it."
    with exclusively(folder / ".lock", refusal, PATIENCE_SECONDS):
        # Only the strict way reports a fault of the disk, after which no two paths would be equal.
        folder = folder.resolve(strict=True)
        datastore, spared = Datastore.open(folder), _our_files(folder)
        datastore.require_whole(folder)
        try:
            yield datastore
            spared = set()
        finally:
            for path in _our_files(folder) - spared - set(Datastore.open(folder).paths):
                remove(path)


def _our_files(folder: Path) -> set[Path]:
    found = (x for each in (folder, *map(folder.joinpath, BY_SHARD)) for x in children(each))
    names = {each: each.relative_to(folder) for each in found}
    return {
        path
        for path, name in names.items()
        if OUR_NAME.fullmatch(name.as_posix()) or name == Path(WORK) or is_draft(name)
    }


def _new_path(folder: Path, kind: str) -> Path:
    return folder.resolve() / kind / f"{uuid.uuid4().hex[:8]}{BY_SHARD[kind]}"


def _new_paths(folder: Path, kind: str, datastore: Datastore) -> tuple[Path, ...]:
    return tuple(_new_path(folder, kind) for _ in datastore.shards)
