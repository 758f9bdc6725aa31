"""`adaptmt datastore add`, `remove`, `info` and `copy`. They run in this process, without Ray."""

import logging
from collections import Counter
from pathlib import Path

from adaptmt.data.domain import Domain
from adaptmt.data.formats.reading import stem_and_ending
from adaptmt.data.layout import UNLABELLED
from adaptmt.data.locales import closest
from adaptmt.data.normalising import normalised, plain_pair
from adaptmt.data.remote import fetched_data
from adaptmt.data.text import Pair
from adaptmt.decoding.load_check import checked_translator
from adaptmt.errors import AdaptmtError, require
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore, Origin, fetched_datastore
from adaptmt.retrieval.editing import add_pairs, remove_pairs, with_sides
from adaptmt.storage.files import atomic
from adaptmt.storage.location import locate
from adaptmt.storage.paths import exists, is_dir

log = logging.getLogger(__name__)


def add(
    folder: Path,
    source: str | None,
    target: str | None,
    data: Path | None,
    model: str | None,
    encoding: str | None = None,
    drafts: bool = False,
) -> None:
    datastore = Datastore.open(folder)
    pair = normalised(source or ""), normalised(target or "", is_target=True)
    require(not any(pair) if data else all(pair), "give --source and --target, or else --data.")
    stem = data and origin_of(data, datastore.src, datastore.tgt)
    pairs = _pairs_in(data, datastore, encoding, drafts) if data else [pair]
    try:
        found = ModelSource.find(model or datastore.model, prompt=datastore.prompt)
    except AdaptmtError as error:
        raise AdaptmtError(f"{error} Say where the datastore's model is with --model.") from None
    translator = checked_translator(Model(found, datastore.src, datastore.tgt), "auto", True)
    added, too_long = add_pairs(folder, translator, pairs, str(stem) if stem else None)
    require(too_long < len(pairs), "nothing was added: the text is too long for the model.")
    if too_long:
        log.warning("left out %d pairs too long for the model", too_long)
    known = len(pairs) - added - too_long
    print(f"{folder}: added {_pairs(added)}" + (f", and had {known:,} already" if known else ""))


def remove(
    folder: Path,
    source: str | None,
    target: str | None,
    data: Path | None,
    origin: Path | None,
    encoding: str | None = None,
) -> None:
    datastore, sides = (
        Datastore.open(folder),
        [each and normalised(each) for each in (source, target)],
    )
    require(
        sum(map(bool, (any(sides), data, origin))) == 1 and "" not in sides,
        "give --source, --target or both, or else one of --data and --origin.",
    )
    listed = set(map(plain_pair, _pairs_in(data, datastore, encoding, True))) if data else set()
    stem = origin and origin_of(origin, datastore.src, datastore.tgt)

    def unwanted(pair: Pair, came_from: Origin) -> bool:
        if stem:
            return came_from.file in (str(stem), str(stem / "train"), str(stem / UNLABELLED))
        return plain_pair(pair) in listed

    count = remove_pairs(folder, with_sides(*sides) if any(sides) else unwanted)
    hint = " `adaptmt datastore info` lists its origins." if origin else ""
    require(count > 0, f"{folder} holds no such pair.{hint}")
    print(f"{folder}: removed {_pairs(count)}")


def info(folder: Path) -> None:
    datastore, pairs = Datastore.open(fetched_datastore(folder)), Counter[Origin]()
    datastore.require_whole(folder)
    for each, origin in zip(datastore.shards, datastore.origins, strict=True):
        pairs[origin] += shard.count_pairs(each)
    direction = f"{datastore.src} to {datastore.tgt}"
    print(f"{folder}: {datastore.size:,} keys, {direction}, for {datastore.model}")
    for origin, count in pairs.items():
        how = f"{'added ' * origin.post_edit}from {origin.file}" if origin.file else ""
        line = f"  {_pairs(count)} {how or 'added singly' * origin.post_edit}".rstrip()
        print(line if origin.real else f"{line}, not used as exact matches")
    if report := datastore.index_report:
        print(f"Index {report.kind}, recall {report.recall:.2f} of the {report.k} nearest")
    elif datastore.index is None:
        print("Exact search")
    if mixing := datastore.mixing:
        print(f"No gate: k {mixing.k}, tau {mixing.tau:g}, lambda {mixing.lambda_:g}")


def copy(folder: Path, out: Path) -> None:
    datastore = Datastore.open(fetched_datastore(folder))
    datastore.require_whole(folder)
    require(not exists(out) or not any(out.iterdir()), f"{out} is not empty.")
    with atomic(out.resolve()) as draft:
        datastore.export(draft)
    info(out)


def origin_of(path: Path, src: str, tgt: str) -> Path:
    """Return the path itself, or what two line-aligned files share of theirs."""
    path = locate(path).local
    stem, ending = stem_and_ending(path)
    name = stem if any(closest(code, [ending]) for code in (src, tgt)) else path.name
    return path.resolve() if is_dir(path) else path.parent.resolve() / name


def _pairs_in(path: Path, datastore: Datastore, encoding: str | None, drafts: bool) -> list[Pair]:
    path = fetched_data(path)
    return list(
        Domain(
            path,
            datastore.src,
            datastore.tgt,
            encoding=encoding,
            all_for_training=True,
            drafts=drafts,
        ).verbatim_train
    )


def _pairs(count: int) -> str:
    return f"{count:,} pair{'s' * (count != 1)}"
