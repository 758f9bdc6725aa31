"""Garbage collection: finding what an output holds that no job needs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from adaptmt.errors import DamagedError
from adaptmt.storage.files import is_draft, read_json
from adaptmt.storage.location import Location, Sizes
from adaptmt.workflow.artifacts import MANIFEST, SCRATCH, SHARED, ArtifactStore

OURS = re.compile(r"[a-z][a-z0-9-]*-[0-9a-f]{20}")  # whatever else lies among the steps is a user's
LEFT_OVER = "left by an interruption"


class Garbage(NamedTuple):
    location: Location
    size: int
    what: str


class Inventory:
    def __init__(self, store: ArtifactStore, own_folders: Collection[str]) -> None:
        """It enters the steps and `own_folders` alone, since a user's may be unreadable."""
        self._root, self._files = store.root, defaultdict[str, Sizes](dict)
        self._drafts = Counter[Path]()
        store.root.survey(lambda file: file.name == MANIFEST)
        top, entered = store.output.path, {store.root.path.name, *own_folders}

        def may_be_ours(path: Path) -> bool:
            return path.relative_to(top).parts[0] in entered or is_draft(path.relative_to(top))

        for path, size in store.output.sizes(may_be_ours).items():
            below = path.relative_to(top)
            if drafts := [each for each in (below, *below.parents) if is_draft(each)]:
                self._drafts[top / drafts[-1]] += size
            elif path.is_relative_to(store.root.path) and OURS.fullmatch(below.parts[1]):
                self._files[below.parts[1]][path] = size

    def size_of(self, steps: Iterable[str]) -> int:
        return sum(sum(self._files.get(name, {}).values()) for name in steps)

    def garbage(self, needed: Collection[str]) -> list[Garbage]:
        """Return it largest first. A needed step that has yet to commit keeps its checkpoint."""
        found = [Garbage(self._root.at(k), size, LEFT_OVER) for k, size in self._drafts.items()]
        for name, files in self._files.items():
            artifact = self._root / name
            scratch = [x for k, x in files.items() if k.is_relative_to(artifact.path / SCRATCH)]
            if name not in needed:
                found.append(Garbage(artifact, sum(files.values()), self._label(artifact)))
            elif scratch and artifact.path / MANIFEST in files:
                found.append(Garbage(artifact / SCRATCH, sum(scratch), LEFT_OVER))
        return sorted(found, key=lambda each: -each.size)

    def _label(self, artifact: Location) -> str:
        with suppress(DamagedError):
            if artifact.path / MANIFEST in self._files[artifact.path.name]:
                return read_json(artifact.local / MANIFEST)["label"]
        is_shared = artifact.path.name.startswith(SHARED)
        return "a copy of a model, for the nodes" if is_shared else "unfinished"
