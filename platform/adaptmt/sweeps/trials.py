"""What a sweep has found so far, as it is kept in OUTPUT/sweeps."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from adaptmt.evaluation.bootstrap import SIGNIFICANT
from adaptmt.evaluation.scores import TITLES
from adaptmt.storage.files import read_manifest, write_json
from adaptmt.storage.location import Location
from adaptmt.storage.paths import children, exists
from adaptmt.sweeps.space import Point, Settings

FORMAT = 1
SWEEPS, RECORD, BEST = "sweeps", "sweep.json", "best.yaml"
METRICS = TITLES | {"ter": "100 - TER"}  # a sweep looks for the highest score


@dataclass
class Trial:
    number: int
    point: Point  # as the search asked for it
    method: str
    settings: Settings  # those of both points
    chosen: Point = field(default_factory=dict)  # by the likelihood search
    status: Literal["running", "finished", "stopped", "failed"] = "running"
    checks: list[float] = field(default_factory=list)  # the objective at each rung on the way
    objective: float | None = None  # at the end
    scores: dict[str, float] = field(default_factory=dict)  # by domain, as last scored
    order: list[str] = field(default_factory=list)  # if it learns one order
    seconds: float = 0.0  # of the steps that not all trials share, and no earlier one had needed
    error: str | None = None

    @property
    def description(self) -> str:
        """The settings in brief, since MLflow's list of runs is narrow."""
        endings = [key.rpartition(".")[2] for key in self.settings]
        names = endings if len(set(endings)) == len(endings) else list(self.settings)
        return " ".join(
            text_of(key, value) if key in ("orders", "methods") else f"{name}={text_of(key, value)}"
            for name, (key, value) in zip(names, self.settings.items(), strict=True)
        )

    @property
    def title(self) -> str:
        return f"trial {self.number}: {self.description}"


@dataclass
class Record:
    name: str
    key: str  # of all that decides the outcome
    keys: list[str]  # those swept
    metric: str
    seeds: list[int]
    screened: int  # settings of retrieval for each trial, or 0
    is_searched: bool = False
    trials: list[Trial] = field(default_factory=list)
    p_value: float | None = None  # of the winner against the next trial

    @property
    def doubt(self) -> str:
        """A sentence, if the winner is within noise of the next trial."""
        if self.p_value is None or self.p_value < SIGNIFICANT:
            return ""
        first, second = (each.number for each in self.ranked[:2])
        return f"Trial {first} is within noise of trial {second} (p = {self.p_value:.2f})."

    @property
    def ranked(self) -> list[Trial]:
        """The finished trials, best first. The earlier one wins a tie."""
        finished = [each for each in self.trials if each.status == "finished"]
        return sorted(finished, key=lambda each: -(each.objective or 0))

    @property
    def unfinished(self) -> list[Trial]:
        """The other trials, by how far they got, and then by their last check."""
        rest = [each for each in self.trials if each.status != "finished"]
        return sorted(rest, key=lambda each: (len(each.checks), each.checks[-1:]), reverse=True)

    @property
    def tally(self) -> str:
        statuses = Counter(each.status for each in self.trials)
        return ", ".join(f"{count} {status}" for status, count in statuses.items())

    def folder(self, output: Location) -> Location:
        return output / SWEEPS / f"{self.name}-{self.key[:8]}"

    def save(self, output: Location) -> None:
        file = self.folder(output) / RECORD
        write_json(file.local, {"format": FORMAT} | asdict(self))
        file.upload()

    @classmethod
    def open(cls, path: Path) -> Record:
        stored = read_manifest(path, FORMAT)
        del stored["format"]
        stored["trials"] = [Trial(**each) for each in stored["trials"]]
        return cls(**stored)


def records_in(output: Location) -> list[Record]:
    paths = (folder / RECORD for folder in children((output / SWEEPS).fetch()))
    return [Record.open(path) for path in paths if exists(path)]


def text_of(key: str, value: object) -> str:
    if isinstance(value, list):
        return (" > " if key == "orders" else ",").join(map(str, value))
    return str(value)
