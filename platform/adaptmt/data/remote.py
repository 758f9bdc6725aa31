"""Data in S3. The driver alone reads it, from a copy that is brought up to date for each job."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from adaptmt.data.formats.reading import holds_pairs, stem_and_ending
from adaptmt.storage.location import Location, locate
from adaptmt.storage.paths import children, is_dir


def fetched_data(place: Path | Location, domains: Collection[str] | None = None) -> Path:
    """Return a local path. In a folder of domains, all but `domains` are left empty."""
    data = locate(place)
    if not data.is_remote:
        return data.path
    depth, key = len(data.path.parts), data.path
    folders = {x.parts[depth] for x in data.sizes() if len(x.parts) > depth + 1}
    skipped = folders - set(domains) if domains else set()
    path = data.fetch(lambda file: skipped.isdisjoint(file.parts[depth : depth + 1]))
    for name in skipped:
        (path / name).mkdir(parents=True, exist_ok=True)
    for emptied in (each for each in children(path) if each.name not in folders):
        with suppress(OSError):
            emptied.rmdir()
    if not (is_dir(path) or holds_pairs(path) or depth == 1):
        stems = key.name, _stem(key)  # of line-aligned files
        data.at(key.parent).fetch(lambda x: x.parent == key.parent and _stem(x) in stems)
    return path


def _stem(path: Path) -> str:
    return stem_and_ending(path)[0]
