"""`adaptmt datastore add`, `remove`, `info` and `copy`. They run in this process, without Ray."""

import logging
from collections import Counter
from pathlib import Path

from adaptmt.corpus.domain import UNLABELLED, Domain
from adaptmt.corpus.lines import normalised
from adaptmt.corpus.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError, require
from adaptmt.files import atomic
from adaptmt.knn import shard
from adaptmt.knn.datastore import Datastore, Origin
from adaptmt.knn.editing import add_pairs, remove_pairs
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource

log = logging.getLogger(__name__)


def add(
    folder: Path, source: str | None, target: str | None, data: Path | None, model: str | None
) -> None:
    store, pair = Datastore.open(folder), (normalised(source or ""), normalised(target or ""))
    require(not any(pair) if data else all(pair), "give --source and --target, or else --data.")
    stem = data and _stem(data, store)
    pairs = _pairs_in(stem, store) if stem else [pair]
    try:
        found = ModelSource.find(model or store.model)
    except AdaptmtError as error:
        raise AdaptmtError(f"{error} Say where the store's model is with --model.") from None
    translator = Translator(Model(found, store.src, store.tgt))
    added, too_long = add_pairs(folder, translator, pairs, str(stem) if stem else None)
    require(too_long < len(pairs), "nothing was added: the text is too long for the model.")
    if too_long:
        log.warning("left out %d pairs too long for the model", too_long)
    known = len(pairs) - added - too_long
    print(f"{folder}: added {_pairs(added)}" + (f", and had {known:,} already" if known else ""))


def remove(
    folder: Path, source: str | None, target: str | None, data: Path | None, origin: Path | None
) -> None:
    store, sides = Datastore.open(folder), [each and normalised(each) for each in (source, target)]
    require(
        sum(map(bool, (any(sides), data, origin))) == 1 and "" not in sides,
        "give --source, --target or both, or else one of --data and --origin.",
    )
    listed = set(_pairs_in(_stem(data, store), store)) if data else set()
    stem = origin and _stem(origin, store)

    def unwanted(pair: Pair, came_from: Origin) -> bool:
        if stem:
            return came_from.file in (str(stem), str(stem / "train"), str(stem / UNLABELLED))
        if data:
            return pair in listed
        return all(wanted in (None, side) for wanted, side in zip(sides, pair, strict=True))

    count = remove_pairs(folder, unwanted)
    hint = " `adaptmt datastore info` lists its origins." if origin else ""
    require(count > 0, f"{folder} holds no such pair.{hint}")
    print(f"{folder}: removed {_pairs(count)}")


def info(folder: Path) -> None:
    store, pairs = Datastore.open(folder), Counter[Origin]()
    for each, origin in zip(store.shards, store.origins, strict=True):
        pairs[origin] += len(shard.read(each, "lengths"))
    print(f"{folder}: {store.size:,} keys, {store.src} to {store.tgt}, for {store.model}")
    for origin, count in pairs.items():
        how = f"{'added ' * origin.post_edit}from {origin.file}" if origin.file else ""
        print(f"  {_pairs(count)} {how or 'added singly' * origin.post_edit}".rstrip())
    if report := store.index_report:
        print(f"Index {report.kind}, recall {report.recall:.2f} of the {report.k} nearest")
    elif store.index is None:
        print("Exact search")
    if mixing := store.mixing:
        print(f"No gate: k {mixing.k}, tau {mixing.tau:g}, lambda {mixing.lambda_:g}")


def copy(folder: Path, out: Path) -> None:
    store = Datastore.open(folder)
    require(not out.exists() or not any(out.iterdir()), f"{out} is not empty.")
    with atomic(out.resolve()) as draft:
        store.export(draft)
    info(out)


def _stem(path: Path, store: Datastore) -> Path:
    """What two line-aligned files share of their path."""
    path = path.expanduser()
    name = path.name.removesuffix(f".{store.src}").removesuffix(f".{store.tgt}")
    return path.resolve() if path.is_dir() else path.parent.resolve() / name


def _pairs_in(stem: Path, store: Datastore) -> list[Pair]:
    if stem.is_dir():
        return list(Domain(stem, store.src, store.tgt).train)
    pairs = list(Domain(stem.parent, store.src, store.tgt).read(stem.name))
    if lopsided := sum(any(pair) and not all(pair) for pair in pairs):
        log.warning("%s: left out %d pairs with an empty side", stem, lopsided)
    complete = [pair for pair in pairs if all(pair)]
    require(bool(complete), f"{stem}: no pair has both sides.")
    return complete


def _pairs(count: int) -> str:
    return f"{count:,} pair{'s' * (count != 1)}"
