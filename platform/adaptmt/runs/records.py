"""What an output's manifest says about each job and each system."""

from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel

from adaptmt.methods.shared.domains import Order
from adaptmt.storage.location import Location, locate

JOBS = "jobs"
RESULTS, SUMMARY, DROPPED, TEXTS = "results.jsonl", "summary.jsonl", "dropped.jsonl", "texts"

Row = dict[str, Any]  # of one of those files


class SystemRecord(BaseModel):
    """One stage of one run. Paths are below the output."""

    method: str  # or a variant's name
    seed: int
    order: Order
    stage: int
    kept: bool  # whether its run ends with it
    languages: dict[str, list[str]]  # the directions of the order's domains
    directions: list[tuple[str, str]]  # those in which it was scored
    model: str  # a path, or the name of a pretrained model
    identity: str | None  # of a pretrained model: its revision, or the hash of its folder
    prompt: str | None = None  # that the job gave a pretrained model
    datastore: str | None
    memories: dict[str, dict[str, str]]  # the distillation buffers, by domain
    decode: dict[str, Any]
    sampling_seed: int
    glossaries: dict[str, str] = {}  # the files of terms, by direction

    @property
    def learnt(self) -> Order:
        """The domains that the model has been trained on."""
        return () if self.datastore else self.order[: self.stage]

    @property
    def is_on_the_hub(self) -> bool:
        place = locate(self.model)
        return bool(self.identity) and not (place.is_remote or place.path.is_absolute())

    def model_in(self, output: Location) -> str:
        """Return the name by which `ModelSource` finds the model."""
        if self.is_on_the_hub:
            return f"{self.model}@{self.identity}"
        return self.model if self.identity else str(output / self.model)

    def artifacts_in(self, output: Location) -> list[Location]:
        """Return the artifacts that hold its own model and its buffers."""
        paths = [self.model] * (not self.identity) + [x["path"] for x in self.memories.values()]
        return [output / str(PurePosixPath(each).parent) for each in paths]


class JobRecord(BaseModel):
    """A job, or the trials of a sweep that has yet to finish."""

    id: str  # the name of its folder. It is empty for results of format 1 that have none
    key: str  # names all that decides its results
    started: str | None = None
    finished: str | None = None
    settings: dict[str, Any] = {}  # as its job.yaml has them
    models: dict[str, str] = {}  # each pretrained model's identity
    data: dict[str, str] = {}  # each file's SHA-256
    # That of each training file that its models have learnt, also in the jobs that it continues.
    learnt_files: list[str] | None = None
    software: dict[str, str | None] = {}
    hardware: list[dict[str, Any]] = []  # of each worker
    resolved: dict[str, str] = {}  # what `auto` stood for
    stages_to_train: list[str] = []  # when it first started
    systems: list[SystemRecord] = []

    @property
    def title(self) -> str:
        return self.id or "results"

    @property
    def name(self) -> str:
        """The name of its job file."""
        return self.id.rpartition("-")[0]

    def folder(self, output: Location) -> Location:
        return output / JOBS / self.id if self.id else output
