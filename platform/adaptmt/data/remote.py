"""Data in S3. The driver alone reads it, from a copy that is brought up to date for each job."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from adaptmt.data.formats.reading import holds_pairs, stem_and_ending
from adaptmt.storage.access import storage_of
from adaptmt.storage.paths import children, is_dir
from adaptmt.storage.places import copies_above, located


def fetched_data(place: Path, domains: Collection[str] | None = None) -> Path:
    """Of a folder of domains, the folders of all but `domains` are left empty."""
    path = located(place)
    if not copies_above(path):
        return path
    storage, depth = storage_of(path), len(path.parts)
    folders = {x.parts[depth] for x in storage.sizes(path) if len(x.parts) > depth + 1}
    skipped = folders - set(domains) if domains else set()
    storage.fetch(path, lambda file: skipped.isdisjoint(file.parts[depth : depth + 1]))
    for name in skipped:
        (path / name).mkdir(parents=True, exist_ok=True)
    for emptied in (each for each in children(path) if each.name not in folders):
        with suppress(OSError):
            emptied.rmdir()
    if not (is_dir(path) or holds_pairs(path) or path.parent == copies_above(path)):
        stems = path.name, stem_and_ending(path)[0]  # of line-aligned files
        storage.fetch(path.parent, lambda x: x.parent == path.parent and _stem(x) in stems)
    return path


def _stem(path: Path) -> str:
    return stem_and_ending(path)[0]
