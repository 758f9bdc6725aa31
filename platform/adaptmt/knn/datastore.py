"""A datastore: immutable shards, what makes them searchable, and a manifest naming the model."""

import os
import shlex
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from adaptmt.corpus.text import Pair
from adaptmt.errors import AdaptmtError, require
from adaptmt.files import read_manifest, write_json
from adaptmt.knn import shard
from adaptmt.knn.mixing import Mixing
from adaptmt.locales import plain
from adaptmt.models.model import Model
from adaptmt.paths import is_file
from adaptmt.storage.access import fetched
from adaptmt.storage.folder import within
from adaptmt.storage.places import copies_above, located

FORMAT = 2  # format 1 lacks `origins` and every field after `mixing`
MANIFEST, SHARDS = "datastore.json", "shards"
WORK = ".building"  # a step store, kept until a new datastore is whole
FILES = ("index", "space", "sources", "gate")


class Origin(NamedTuple):
    """Where a shard's pairs came from."""

    file: str | None = None  # without the language's ending
    post_edit: bool = False


class IndexReport(NamedTuple):
    kind: str
    keys: int  # when the index was trained and its recall measured
    k: int
    recall: float  # the share of the k exactly nearest keys that it finds


@dataclass(frozen=True)
class Datastore:
    model: str  # for messages; the fingerprint is what counts
    fingerprint: str
    src: str
    tgt: str
    size: int
    shards: tuple[Path, ...]
    origins: tuple[Origin, ...]
    index: Path | None = None  # None where exact search is quick enough
    mixing: Mixing | None = None  # a fitted store has this, or else a gate
    index_report: IndexReport | None = None
    space: Path | None = None
    sources: Path | None = None
    gate: Path | None = None

    @classmethod
    def open(cls, folder: Path) -> "Datastore":
        require(is_file(folder / MANIFEST), f"{folder} is not a datastore: no {MANIFEST}.")
        stored = read_manifest(folder / MANIFEST, FORMAT)
        try:
            origins = stored.get("origins", [{}] * len(stored["shards"]))
            report = stored.get("index_report")
            files: dict[str, Any] = {
                x: (folder / stored[x]).resolve() for x in FILES if stored.get(x)
            }
            return cls(
                **{key: stored[key] for key in ("model", "fingerprint", "src", "tgt", "size")},
                shards=tuple((folder / each).resolve() for each in stored["shards"]),
                origins=tuple(Origin(**each) for each in origins),
                mixing=stored["mixing"] and Mixing.from_json(stored["mixing"]),
                index_report=report and IndexReport(**report),
                **files,
            )
        except (KeyError, TypeError) as error:
            raise AdaptmtError(f"{folder / MANIFEST} is damaged: {error!r}") from None

    @property
    def files(self) -> dict[str, Path]:
        """Those that it has beside its shards."""
        return {name: path for name in FILES if (path := getattr(self, name))}

    def pairs_at(self, numbers: Collection[int]) -> dict[int, tuple[Pair, Origin]]:
        """Pairs are counted over all the shards. Only the shards that hold one are read."""
        found, start = dict[int, tuple[Pair, Origin]](), 0
        for folder, origin in zip(self.shards, self.origins, strict=True):
            span = range(start, start + len(shard.read(folder, "lengths")))
            if wanted := [number for number in numbers if number in span]:
                pairs = shard.read_pairs(folder)
                found |= {number: (pairs[number - start], origin) for number in wanted}
            start = span.stop
        return found

    def save(self, folder: Path) -> None:
        """Write the manifest. Its paths are relative, so the whole can move."""

        def relative(path: Path) -> str:
            return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()

        written = {name: relative(path) for name, path in self.files.items()} | {
            "shards": [relative(each) for each in self.shards],
            "origins": [each._asdict() for each in self.origins],
            "mixing": self.mixing and self.mixing.to_json(),
            "index_report": self.index_report and self.index_report._asdict(),
        }
        write_json(folder / MANIFEST, {"format": FORMAT} | vars(self) | written)

    def export(self, folder: Path, copy: Callable[[Any, Any], object] = shutil.copyfile) -> None:
        """Write a copy that needs nothing outside `folder`."""
        shards = tuple(folder / SHARDS / f"{number:05}" for number in range(len(self.shards)))
        for original, target in zip(self.shards, shards, strict=True):
            shutil.copytree(original, target, copy_function=copy, dirs_exist_ok=True)
        files: dict[str, Any] = {name: folder / path.name for name, path in self.files.items()}
        for name, original in self.files.items():
            copy(original, files[name])
        replace(self, shards=shards, **files).save(folder)

    def check(self, model: Model, folder: Path) -> None:
        """Keys mean nothing to other weights, and retrieval with them would go wrong quietly."""
        src, tgt = model.vocabulary.src, model.vocabulary.tgt
        self.check_direction(src, tgt, folder)
        options = {"model": model.source.name, "src": src, "tgt": tgt, "data": str(folder)}
        options["out"] = f"{folder.resolve().name}-rebuilt"
        command = " ".join(f"--{name} {shlex.quote(value)}" for name, value in options.items())
        require(
            self.fingerprint == model.fingerprint,
            f"{folder} was built with other weights or another tokenizer ({self.model}). Rebuild "
            f"it from its own pairs: adaptmt datastore build {command}",
        )

    def check_direction(self, src: str, tgt: str, folder: Path) -> None:
        require(
            (plain(self.src), plain(self.tgt)) == (plain(src), plain(tgt)),
            f"{folder} translates {self.src} to {self.tgt}, not {src} to {tgt}.",
        )


def fetched_store(place: Path) -> Path:
    """The folder of a datastore that may be in S3, with all that it points to."""
    folder = located(place)
    if copies_above(folder):
        store = Datastore.open(fetched(folder / MANIFEST).parent)
        paths = [*store.shards, *store.files.values()]
        fetched(os.path.commonpath([folder, *paths]), within(paths))
    return folder
