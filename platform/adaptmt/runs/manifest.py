"""An output's manifest, which lists every job and system in it."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, ValidationError

from adaptmt.errors import DamagedError, require
from adaptmt.runs.records import JOBS, JobRecord
from adaptmt.storage.files import parse_manifest, read_manifest, write_json
from adaptmt.storage.location import Location
from adaptmt.storage.paths import exists

FORMAT: Final = 2
MANIFEST, NEEDS = "manifest.json", "steps.json"

log = logging.getLogger(__name__)


class Manifest(BaseModel):
    format: Literal[2] = FORMAT
    revisions: dict[str, str] = {}  # of hub models, by name
    resolved: dict[str, str] = {}  # what `auto` stands for
    free_memory: int | None = None  # the bytes of a worker, by which batches are sized
    jobs: list[JobRecord] = []  # the finished ones in the order in which they finished

    @classmethod
    def open(cls, output: Location) -> Self:
        """An output of format 1 is migrated in memory, and stored so at its next change."""
        path = (output / MANIFEST).fetch()
        return cls._parse(path.read_bytes() if exists(path) else b"", output)

    @classmethod
    def change(cls, output: Location, edit: Callable[[Self], object]) -> Self:
        """Apply an edit with no other job's change in between, and return the result."""
        versions = []

        def changed(old: bytes) -> bytes:
            versions.append(manifest := cls._parse(old, output))
            edit(manifest)
            return manifest.model_dump_json(indent=1).encode()

        (output / MANIFEST).change(changed)
        return versions[-1]

    @property
    def finished(self) -> list[JobRecord]:
        """The finished jobs, newest first."""
        return [each for each in reversed(self.jobs) if each.finished]

    def named(self, name: str, output: Location) -> list[JobRecord]:
        """Return the finished jobs that have this id, or this name without the hash."""
        found = [x for x in self.finished if name in (x.title, x.name)]
        listed = ", ".join(each.title for each in self.finished)
        require(bool(found), f"{output} has no finished job {name}. It has: {listed}.")
        return found

    def put(self, record: JobRecord) -> None:
        """Add a job as the newest, in place of any with its id."""
        replaced = {record.id, ""} if record.finished else {record.id}  # see `JobRecord.id`
        self.jobs = [each for each in self.jobs if each.id not in replaced] + [record]

    def pin(self, revisions: Mapping[str, str]) -> None:
        """A model keeps the first revision that the output used."""
        self.revisions = {**revisions, **self.revisions}

    def resolve(self, offered: Mapping[str, Sequence[str]]) -> None:
        """Keep what `auto` stands for if the workers offer it, and else take their first choice."""
        for key, choices in offered.items():
            if (old := self.resolved.setdefault(key, choices[0])) not in choices:
                log.warning("These workers have no %s, so %s goes on in %s.", old, key, choices[0])
                self.resolved[key] = choices[0]

    @classmethod
    def _parse(cls, content: bytes, output: Location) -> Self:
        from adaptmt.runs.migration import from_format_1  # it builds on this module

        stored: dict[str, Any] = from_format_1(output) if not content else {}
        try:
            manifest = cls(**stored or parse_manifest(content, output / MANIFEST, FORMAT))
        except DamagedError, ValidationError:
            raise DamagedError(
                f"{output / MANIFEST} is damaged, or is not adaptmt's. Move it away, and the "
                "output's systems are found again from its results."
            ) from None
        # A user gives a job up by deleting its folder.
        present = {path.parent.name for path in (output / JOBS).sizes()} if content else None
        manifest.jobs = [x for x in manifest.jobs if present is None or x.id in {"", *present}]
        return manifest


def needs_of(folder: Location) -> set[str]:
    """Return the names of the steps that the job with this folder needs."""
    path = (folder / NEEDS).fetch()
    return set(read_manifest(path, 1)["steps"] if exists(path) else ())


def record_needs(folder: Location, steps: Iterable[str]) -> None:
    write_json(folder.local / NEEDS, {"format": 1, "steps": sorted(set(steps))})
    (folder / NEEDS).upload()
