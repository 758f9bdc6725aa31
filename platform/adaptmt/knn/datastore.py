"""A datastore: immutable shards, perhaps an index, and a manifest that names the model."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from adaptmt.errors import require
from adaptmt.files import read_manifest, write_json
from adaptmt.knn import approximate, shard
from adaptmt.knn.exact import ExactIndex
from adaptmt.knn.mixing import Mixing, Neighbours
from adaptmt.models.languages import plain
from adaptmt.models.model import Model

FORMAT = 1
MANIFEST, INDEX = "datastore.json", "index.faiss"
MAX_EXACT_KEYS = 16_384


@dataclass(frozen=True)
class Datastore:
    model: str  # for messages; the fingerprint is what counts
    fingerprint: str
    src: str
    tgt: str
    size: int
    shards: tuple[Path, ...]
    index: Path | None  # None where exact search is quick enough
    mixing: Mixing | None = None  # None until fitted

    @classmethod
    def over(cls, shards: Sequence[Path], model: Model, folder: Path) -> "Datastore":
        """Gather shards into a store, writing an index into `folder` if they need one."""
        size = sum(len(shard.read(each, "values")) for each in shards)
        require(size > 0, "a datastore would be empty: every pair is too long for the model.")
        index = None
        if size > MAX_EXACT_KEYS:
            index = folder / INDEX
            approximate.build(shards, size, index)
        src, tgt = model.vocabulary.src, model.vocabulary.tgt
        return cls(model.source.name, model.fingerprint, src, tgt, size, tuple(shards), index)

    @classmethod
    def open(cls, folder: Path) -> "Datastore":
        require((folder / MANIFEST).is_file(), f"{folder} is not a datastore: no {MANIFEST}.")
        stored = read_manifest(folder / MANIFEST, FORMAT)
        return cls(
            **{key: stored[key] for key in ("model", "fingerprint", "src", "tgt", "size")},
            shards=tuple((folder / each).resolve() for each in stored["shards"]),
            index=stored["index"] and (folder / stored["index"]).resolve(),
            mixing=stored["mixing"] and Mixing.from_json(stored["mixing"]),
        )

    def save(self, folder: Path) -> None:
        """Write the manifest. Its paths are relative, so the whole can move."""

        def relative(path: Path) -> str:
            return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()

        located = {
            "shards": [relative(each) for each in self.shards],
            "index": self.index and relative(self.index),
            "mixing": self.mixing and self.mixing.to_json(),
        }
        write_json(folder / MANIFEST, {"format": FORMAT} | vars(self) | located)

    def export(self, folder: Path) -> None:
        """Write a copy that needs nothing outside `folder`."""
        shards = tuple(folder / "shards" / f"{number:05}" for number in range(len(self.shards)))
        for original, copy in zip(self.shards, shards, strict=True):
            shutil.copytree(original, copy, dirs_exist_ok=True)
        index = self.index and Path(shutil.copyfile(self.index, folder / INDEX))
        replace(self, shards=shards, index=index).save(folder)

    def check(self, model: Model, folder: Path) -> None:
        """Keys mean nothing to other weights, and retrieval with them would go wrong quietly."""
        src, tgt = model.vocabulary.src, model.vocabulary.tgt
        require(
            (plain(self.src), plain(self.tgt)) == (plain(src), plain(tgt)),
            f"{folder} translates {self.src} to {self.tgt}, not {src} to {tgt}.",
        )
        require(
            self.fingerprint == model.fingerprint,
            f"{folder} was built with other weights or another tokenizer ({self.model}). Build "
            f"one for this model: adaptmt datastore build --model {model.source.name} --src {src} "
            f"--tgt {tgt} --data DOMAIN_DIR --out NEW_DIR",
        )


class Retriever:
    """A datastore loaded for search."""

    def __init__(self, datastore: Datastore, device: torch.device) -> None:
        def read(name: str) -> Tensor:
            return torch.cat([shard.read(each, name) for each in datastore.shards]).to(device)

        self.values = read("values")
        self.index = (
            approximate.ApproximateIndex(datastore.index, device)
            if datastore.index
            else ExactIndex(read("keys"))
        )

    def search(self, queries: Tensor, k: int) -> Neighbours:
        distances, ids = self.index.search(queries, k)
        return Neighbours(distances, self.values[ids].long())
