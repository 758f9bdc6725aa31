"""What each job run into an output needs of its steps, and what it found."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from adaptmt.experiments.step import Step
from adaptmt.experiments.store import DROPPED, RESULTS, SUMMARY, Store
from adaptmt.storage.access import fetched, send
from adaptmt.storage.files import copy_file, read_manifest, write_json
from adaptmt.storage.paths import children, exists

FORMAT = 1
JOBS, NEEDS = "jobs", "steps.json"


class Entry(NamedTuple):
    """A job's folder in OUTPUT/jobs."""

    folder: Path

    @classmethod
    def of(cls, store: Store, name: str, key: str) -> Entry:
        return cls(store.output / JOBS / f"{name}-{key[:8]}")

    @property
    def steps(self) -> set[str]:
        path = fetched(self.folder / NEEDS)
        return set(read_manifest(path, FORMAT)["steps"] if exists(path) else ())

    @property
    def is_finished(self) -> bool:
        return exists(self.folder / RESULTS)

    def need(self, steps: Iterable[Step], besides: Iterable[str] = ()) -> None:
        names = sorted({*besides, *(step.name for step in steps)})
        write_json(self.folder / NEEDS, {"format": FORMAT, "steps": names})
        send(self.folder / NEEDS)

    def keep_results(self) -> None:
        """The next job to finish will replace those at the top of the output."""
        for name in (DROPPED, SUMMARY, RESULTS):
            copy_file(self.folder.parents[1] / name, self.folder / name)
            send(self.folder / name)


def entries_in(output: Path) -> list[Entry]:
    return [Entry(each) for each in children(fetched(output / JOBS)) if exists(each / NEEDS)]
