"""A datastore: immutable shards, what makes them searchable, and a manifest naming the model."""

import os
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from adaptmt.data.locales import plain
from adaptmt.errors import DamagedError, require
from adaptmt.models.model import Model
from adaptmt.retrieval import shard
from adaptmt.retrieval.mixing import Mixing
from adaptmt.retrieval.tensor_files import require_sound
from adaptmt.storage.files import read_manifest, write_json
from adaptmt.storage.location import Location, locate, within
from adaptmt.storage.paths import exists, is_file

FORMAT = 3
MANIFEST = "datastore.json"
WORK = ".building"  # an artifact store, kept until a new datastore is whole
FILES = "index", "space", "gate"
BY_SHARD = {"shards": "", "sources": ".safetensors", "codes": ".safetensors"}  # with their endings


class Origin(NamedTuple):
    """Where a shard's pairs came from."""

    file: str | None = None  # without the language's ending
    post_edit: bool = False
    real: bool = False  # both sides are known to be a user's, not copied or back-translated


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
    mixing: Mixing | None = None  # a fitted datastore has this, or else a gate
    index_report: IndexReport | None = None
    space: Path | None = None
    gate: Path | None = None
    # Each has a file for every shard, except in a datastore that is still laid out as in format 2.
    sources: tuple[Path, ...] = ()
    codes: tuple[Path, ...] = ()
    prompt: str | None = None  # that its decoder-only model had, if not the default

    @classmethod
    def open(cls, folder: Path) -> "Datastore":
        require(is_file(folder / MANIFEST), f"{folder} is not a datastore: no {MANIFEST}.")
        stored = read_manifest(folder / MANIFEST, FORMAT)
        try:
            if stored["format"] < FORMAT:
                from adaptmt.retrieval.migration import from_format_2  # it imports the file readers

                stored = from_format_2(stored)
            paths: dict[str, Any] = {x: stored[x] and (folder / stored[x]).resolve() for x in FILES}
            paths |= {x: tuple((folder / each).resolve() for each in stored[x]) for x in BY_SHARD}
            datastore = cls(
                **{key: stored[key] for key in ("model", "fingerprint", "src", "tgt", "size")},
                origins=tuple(Origin(**each) for each in stored["origins"]),
                mixing=stored["mixing"] and Mixing.from_json(stored["mixing"]),
                index_report=stored["index_report"] and IndexReport(**stored["index_report"]),
                prompt=stored.get("prompt"),
                **paths,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedError(f"{folder / MANIFEST} is damaged: {error!r}") from None
        is_sound = len(datastore.origins) == len(datastore.shards)
        is_sound &= len(set(datastore.paths)) == len(datastore.paths)
        require_sound(is_sound, folder / MANIFEST, "its list of files")
        return datastore

    @property
    def paths(self) -> list[Path]:
        """Return the shards' folders and all the other files that the manifest names."""
        singles = filter(None, (getattr(self, name) for name in FILES))
        return [*self.shards, *self.sources, *self.codes, *singles]

    def require_whole(self, folder: Path) -> None:
        """Check that all that the manifest names is there, without reading it."""
        for path in self.paths:
            if not exists(path):
                raise DamagedError(f"{folder / MANIFEST} names {path}, which is missing.")
        require_sound(shard.count_keys(self.shards) == self.size, folder / MANIFEST, "its size")

    def save(self, folder: Path) -> None:
        """Write the manifest. Its paths are relative, so the whole can move."""

        def relative(path: Path) -> str:
            return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()

        written = {
            **{name: (path := getattr(self, name)) and relative(path) for name in FILES},
            **{name: [relative(each) for each in getattr(self, name)] for name in BY_SHARD},
            "origins": [each._asdict() for each in self.origins],
            "mixing": self.mixing and self.mixing.to_json(),
            "index_report": self.index_report and self.index_report._asdict(),
        }
        write_json(folder / MANIFEST, {"format": FORMAT} | vars(self) | written)

    def export(self, folder: Path, copy: Callable[[Any, Any], object] = shutil.copyfile) -> None:
        """Write a copy that needs nothing outside `folder`."""
        paths: dict[str, Any] = {x: (y := getattr(self, x)) and folder / y.name for x in FILES}
        paths |= {x: numbered(folder, x, len(getattr(self, x))) for x in BY_SHARD}
        copied = replace(self, **paths)
        for original, target in zip(self.paths, copied.paths, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            if original in self.shards:
                shutil.copytree(original, target, copy_function=copy, dirs_exist_ok=True)
            else:
                copy(original, target)
        copied.save(folder)

    def check(self, model: Model, folder: Path) -> None:
        """Keys mean nothing to other weights, and retrieval with them would go wrong quietly."""
        src, tgt = model.tokenizer.src, model.tokenizer.tgt
        self.check_direction(src, tgt, folder)
        options = {"model": model.source.pinned_name, "src": src, "tgt": tgt, "data": str(folder)}
        options |= {"prompt": model.source.prompt} if model.source.prompt else {}
        options["out"] = f"{folder.resolve().name}-rebuilt"
        command = " ".join(f"--{name} {shlex.quote(value)}" for name, value in options.items())
        prompt = f"--prompt {shlex.quote(self.prompt)}" if self.prompt else "no --prompt"
        require(
            self.prompt == model.tokenizer.template or not model.tokenizer.prompt,
            f"{folder} was built with {prompt}. Use it so, or rebuild it from its own pairs: "
            f"adaptmt datastore build {command}",
        )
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


def numbered(folder: Path, kind: str, count: int) -> tuple[Path, ...]:
    """Return the paths that a new datastore gives to its shards, their sources or their codes."""
    return tuple(folder / kind / f"{number:05}{BY_SHARD[kind]}" for number in range(count))


def fetched_datastore(place: Path | Location) -> Path:
    """Return the local folder of a datastore, having fetched all that it points to."""
    folder = locate(place)
    if folder.is_remote:
        paths = Datastore.open((folder / MANIFEST).fetch().parent).paths
        keys = [
            Path(os.path.normpath(folder.path / os.path.relpath(x, folder.local))) for x in paths
        ]
        folder.at(Path(os.path.commonpath([folder.path, *keys]))).fetch(within(keys))
    return folder.local
