"""A part on its way to a worker, which may share no disk with the driver."""

import io
import pickle
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from adaptmt.errors import AdaptmtError
from adaptmt.experiments.step import Part
from adaptmt.experiments.store import STEPS, Store, is_working_file
from adaptmt.models.source import ModelSource
from adaptmt.storage.access import is_stored
from adaptmt.storage.claims import require_badge
from adaptmt.storage.files import copy_file, remove
from adaptmt.storage.places import WORKERS, cache, copies_above, shown

LENT = "lent"  # a kind of folder beside the steps


@dataclass(frozen=True)
class Errand:
    packed: bytes  # the part and its job's badge
    needs: tuple[Path, ...]  # from S3, each as BUCKET/KEY
    size: int
    workers: int

    def run(self) -> None:
        """Ray may try it again after it has finished."""
        with self._opened() as (part, badge):
            if not is_stored(part.receipt):
                self._write(part, badge)

    def run_in_team(self, leads: bool) -> None:
        """All the workers of a team must go through it in step, and only the first one writes."""
        with self._opened() as (part, badge):
            try:
                if leads:
                    self._write(part, badge)
                else:
                    part.work(part.target)
            except torch.OutOfMemoryError:
                raise AdaptmtError(
                    "a GPU ran out of memory in training. Halve train.batch_tokens, and double "
                    "train.batches_per_step."
                ) from None

    @contextmanager
    def _opened(self) -> Iterator[tuple[Part, Path]]:
        part, badge = pickle.loads(self.packed)
        require_badge(badge)
        with self._borrowed() if self.needs else nullcontext():
            yield part, badge

    def _borrowed(self) -> AbstractContextManager[None]:
        from adaptmt.storage.node_cache import borrowed  # Windows has no fcntl

        by_step = defaultdict(list)
        for path in map(_on_this_node, self.needs):
            steps = (each for each in (path, *path.parents) if each.parent.name == STEPS)
            by_step[next(steps, path)].append(path)
        return borrowed(by_step)

    def _write(self, part: Part, badge: Path) -> None:
        part.run(lambda: require_badge(badge))
        for path in map(_on_this_node, self.needs):
            if path.is_relative_to(badge.parents[1]) and is_working_file(path):
                remove(path)  # such as a checkpoint


class Dispatcher:
    """Packs parts, so that each path in them names the worker's own copy."""

    def __init__(self, store: Store, shares_disk: bool) -> None:
        self._store, self._shares_disk = store, shares_disk
        self._lent: dict[ModelSource, Path] = {}

    def errand(self, part: Part) -> Errand:
        needs: list[Path] = []

        def reduce_path(path: Path) -> Any:
            if not (copies := copies_above(path)):
                return path.__reduce__()
            if path != self._store.claims.badge:
                needs.append(path.relative_to(copies))
            return _on_this_node, (str(path.relative_to(copies)),)

        def reduce_model(source: ModelSource) -> Any:
            return ModelSource, (shown(source.name), source.revision, self._folder_of(source))

        pickler = pickle.Pickler(packed := io.BytesIO())
        pickler.dispatch_table = {type(Path()): reduce_path, ModelSource: reduce_model}
        pickler.dump((part, self._store.claims.badge))
        return Errand(packed.getvalue(), tuple(dict.fromkeys(needs)), part.size, part.workers)

    def _folder_of(self, source: ModelSource) -> Path | None:
        """Nodes ask the hub themselves. A folder that they may not see reaches them as a copy."""
        folder = Path(source.name)
        if source.revision:
            return None
        if self._shares_disk or copies_above(folder) or folder.is_relative_to(self._store.root):
            return folder
        if source not in self._lent:
            self._lent[source] = self._lend(source)
        return self._lent[source]

    def _lend(self, source: ModelSource) -> Path:
        folder = self._store.root / f"{LENT}-{source.identity()[:20]}" / "model"
        sizes = self._store.storage.sizes(folder)
        for original in source.files():
            if sizes.get(folder / original.name) != original.stat().st_size:
                copy_file(original, folder / original.name)
                self._store.storage.send(folder / original.name)
        return folder


def _on_this_node(key: str | Path) -> Path:
    return cache() / WORKERS / key
