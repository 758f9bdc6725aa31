"""Finding what an output holds that no job in its ledger needs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from adaptmt.errors import DamagedError
from adaptmt.experiments.errands import LENT
from adaptmt.experiments.ledger import Entry
from adaptmt.experiments.store import MANIFEST, STEPS, Store, is_working_file
from adaptmt.storage.files import is_draft, read_json
from adaptmt.storage.paths import Wanted

# Whatever else lies among the steps is someone's own. Earlier releases left the hidden folders.
OURS = re.compile(r"[a-z]+-[0-9a-f]{20}|\.(train|tune)-\w+")
LEFT_OVER = "left by an interruption"


class Item(NamedTuple):
    path: Path
    size: int
    what: str


class Inventory:
    def __init__(self, store: Store) -> None:
        self._store, self._files = store, defaultdict[str, dict[Path, int]](dict)
        self._drafts: dict[Path, int] = {}  # outside the steps
        store.storage.survey(store.root, lambda file: file.name == MANIFEST)

        def may_be_ours(path: Path) -> bool:
            """A user's own folders stay closed. We may have no right to read them."""
            return path.is_relative_to(store.root) or is_draft(path)

        for path, size in store.storage.sizes(store.output, may_be_ours).items():
            top, *below = path.relative_to(store.output).parts
            if top == STEPS and OURS.fullmatch(below[0]):
                self._files[below[0]][path] = size
            elif is_draft(path) and path.parent == store.output:
                self._drafts[path] = size

    def size_of(self, steps: Iterable[str]) -> int:
        return sum(sum(self._files.get(name, {}).values()) for name in steps)

    def spare(self, kept: Iterable[Entry]) -> list[Item]:
        """Largest first. A step that has yet to commit keeps its parts and its checkpoint."""
        needed = {name for each in kept for name in each.steps}
        items = [Item(path, size, LEFT_OVER) for path, size in self._drafts.items()]
        for name, files in self._files.items():
            folder = self._store.root / name
            if name not in needed:
                items.append(Item(folder, sum(files.values()), self._label(folder)))
                continue
            is_left_over = is_working_file if folder / MANIFEST in files else is_draft
            sizes = Counter[Path]()
            for path in filter(is_left_over, files):
                sizes[_top_of(path, is_left_over)] += files[path]
            items += [Item(path, size, LEFT_OVER) for path, size in sizes.items()]
        return sorted(items, key=lambda item: -item.size)

    def _label(self, folder: Path) -> str:
        with suppress(DamagedError):
            if folder / MANIFEST in self._files[folder.name]:
                return read_json(folder / MANIFEST)["label"]
        return "a copy of a model, for the nodes" if folder.name.startswith(LENT) else "unfinished"


def _top_of(path: Path, is_left_over: Wanted) -> Path:
    return _top_of(path.parent, is_left_over) if is_left_over(path.parent) else path
