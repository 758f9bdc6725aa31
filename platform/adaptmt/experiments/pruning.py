"""Finding what an output holds that no job in its ledger needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from adaptmt.errors import DamagedError
from adaptmt.experiments.errands import MODELS
from adaptmt.experiments.ledger import Entry
from adaptmt.experiments.store import MANIFEST, Store, is_working_file
from adaptmt.files import is_draft, read_json
from adaptmt.storage.folder import Wanted


class Item(NamedTuple):
    path: Path
    size: int
    what: str


class Inventory:
    def __init__(self, store: Store) -> None:
        self._store, self._files = store, defaultdict[str, dict[Path, int]](dict)
        store.storage.survey(store.root, lambda file: file.name == MANIFEST)
        for path, size in store.storage.sizes(store.root).items():
            if not path.is_relative_to(store.claims.badge.parent):
                self._files[path.relative_to(store.root).parts[0]][path] = size

    def size_of(self, steps: Iterable[str]) -> int:
        return sum(sum(self._files.get(name, {}).values()) for name in steps)

    def spare(self, kept: Iterable[Entry]) -> list[Item]:
        """Largest first. A step that has yet to commit keeps its parts and its checkpoint."""
        needed, items = {name for each in kept for name in each.steps}, []
        for name, files in self._files.items():
            folder = self._store.root / name
            if name not in needed:
                items.append(Item(folder, sum(files.values()), self._label(folder)))
                continue
            is_left_over = is_working_file if folder / MANIFEST in files else is_draft
            sizes = Counter[Path]()
            for path in filter(is_left_over, files):
                sizes[_top_of(path, is_left_over)] += files[path]
            items += [Item(path, size, "left by an interruption") for path, size in sizes.items()]
        if lent := self._store.storage.sizes(self._store.output / MODELS):
            what = "copies of model folders for the nodes"
            items.append(Item(self._store.output / MODELS, sum(lent.values()), what))
        return sorted(items, key=lambda item: -item.size)

    def _label(self, folder: Path) -> str:
        with suppress(DamagedError):
            if folder / MANIFEST in self._files[folder.name]:
                return read_json(folder / MANIFEST)["label"]
        return "unfinished"


def _top_of(path: Path, is_left_over: Wanted) -> Path:
    return _top_of(path.parent, is_left_over) if is_left_over(path.parent) else path
