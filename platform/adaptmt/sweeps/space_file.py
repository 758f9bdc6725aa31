"""Reading a space file, and the overrides that belong to it."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from adaptmt.errors import require, require_positive
from adaptmt.evaluation.scores import MetricName
from adaptmt.runs.domains import domains_of
from adaptmt.runs.job_file import (
    MAPPING_KEYS,
    WHOLE_JOB_SECTIONS,
    JobFile,
    Setting,
    is_whole_number,
    job_from,
    job_keys,
    overridden,
    plain,
    read_entries,
    require_known,
    validated,
    with_value,
)
from adaptmt.runs.orders import orders_of
from adaptmt.runs.submitted import lasting
from adaptmt.sweeps.space import Axis, Range, Space

MAX_TRIALS = 1000
MAX_RUNGS = 4
RANGE_ENDS = {"min", "max"}


@dataclass(frozen=True)
class SweepSettings:
    search: Literal["grid", "random", "optuna"] | None = None  # None is a grid, unless of ranges
    trials: int = 20
    metric: MetricName = "bleu"
    domains: tuple[str, ...] | None = None  # None is those seen
    rungs: int = 1
    reduction: int = 3
    screen: bool = True
    decoded: int = 8

    def __post_init__(self) -> None:
        require_positive(self, "trials", "decoded")
        require(self.trials <= MAX_TRIALS, f"trials must be at most {MAX_TRIALS:,}")
        require(0 <= self.rungs <= MAX_RUNGS, f"rungs must be from 0 to {MAX_RUNGS}")
        require(self.reduction > 1, "reduction must be at least 2")
        require(self.domains != (), "domains needs at least one item")


class _Sections(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    sweep: SweepSettings = SweepSettings()


def sweep_keys() -> list[str]:
    return [f"sweep.{each.name}" for each in dataclasses.fields(SweepSettings)]


def load_space(
    job_file: Path, space_file: Path, overrides: Sequence[str]
) -> tuple[JobFile, Space, SweepSettings]:
    """Return the job with all that is fixed, what varies, and how it is searched.

    An override of a key that the space names replaces that key's values.
    """
    job, lines = read_entries(job_file), _with_ranges(read_entries(space_file))
    named = {key for line in lines for key in _keys_in(line)}
    for override in overrides:
        key = override.partition("=")[0]
        if key.partition(".")[0] == "sweep" or set(_keys_in(key)) <= named:
            lines = _without(lines, _keys_in(key)) | _with_ranges(overridden({}, [override]))
        else:
            job = overridden(job, [override])

    own = {key: x for key, x in lines.items() if key.partition(".")[0] == "sweep"}
    own.pop("sweep", None)  # a section whose lines are all commented out
    for key, entry in own.items():
        require_known(key, sweep_keys(), entry.place)
    values = {key: entry.value for key, entry in own.items()}
    settings = validated(_Sections, values, own, space_file).sweep

    axes = []
    # Orders come last, since they depend on the rest of the job.
    for line in sorted((x for x in lines if x.partition(".")[0] != "sweep"), key="orders".__eq__):
        keys, (value, place) = _keys_in(line), lines[line]
        for key in keys:
            require_known(key, [*job_keys(), *sweep_keys()], place)
        if line == "orders":
            value = _orders(with_value(job, line, lines[line]), job_file)
        axis = Axis(keys, _values(line, plain(value), place), place)
        if len(axis.places) > 1:
            axes.append(axis)
        else:
            job = set_to(job, axis, axis.at(0))
    _check(axes, space_file)
    return job, Space(tuple(axes)), settings


def set_to(job: JobFile, axis: Axis, value: Any) -> JobFile:
    """A value of `orders` or of `methods` is one order, or one method."""
    for key in axis.keys:
        is_item = key == "orders" or (key == "methods" and not isinstance(value, list))
        job = with_value(job, key, Setting([value] if is_item else value, axis.place))
    return job


def _keys_in(line: str) -> tuple[str, ...]:
    return tuple(key.strip() for key in line.split(","))


def _with_ranges(entries: JobFile) -> JobFile:
    """A range is read as a section, and is put together again here."""
    splits = {key: key.rpartition(".") for key in entries}
    ranges = {line for line, _, end in splits.values() if end in RANGE_ENDS} - {*MAPPING_KEYS, ""}
    lines: JobFile = {}
    for key, (line, _, name) in splits.items():
        if line in ranges:
            lines.setdefault(line, Setting({}, entries[key].place)).value[name] = entries[key].value
        else:
            lines[key] = entries[key]
    return lines


def _without(lines: JobFile, keys: Sequence[str]) -> JobFile:
    left = {", ".join(k for k in _keys_in(line) if k not in keys): x for line, x in lines.items()}
    return {line: entry for line, entry in left.items() if line}


def _orders(entries: JobFile, path: Path) -> list[tuple[str, ...]]:
    job = lasting(job_from(entries, path))
    return orders_of(job, domains_of(job).new)


def _values(line: str, value: Any, place: str) -> tuple[Any, ...] | Range:
    if not (isinstance(value, dict) and RANGE_ENDS & set(value)):
        values = value if isinstance(value, list) else [value]
        require(bool(values), f"{place}: {line} has no values.")
        distinct = list({repr(each): each for each in values}.values())
        return tuple(sorted(distinct) if {*map(type, distinct)} <= {int, float} else distinct)
    low, high, log = value.get("min", ""), value.get("max", ""), value.get("log", False)
    require(
        set(value) <= {*RANGE_ENDS, "log"}
        and {type(low), type(high)} <= {int, float}
        and math.isfinite(high - low)
        and isinstance(log, bool),
        f"{place}: a range is written {{min: 0.1, max: 1.0}}, with `log: true` if you wish.",
    )
    require(low < high, f"{place}: min must be below max.")
    require(low > 0 or not log, f"{place}: with `log`, min must be above 0.")
    return Range(low, high, log, whole=is_whole_number(_keys_in(line)[0]))


def _check(axes: list[Axis], path: Path) -> None:
    require(bool(axes), f"{path}: nothing is left to sweep. Give a key a list of values.")
    seen: set[str] = set()
    for axis in axes:
        for key in axis.keys:
            require(key not in seen, f"{axis.place}: {key} is swept twice.")
            require(
                key.partition(".")[0] not in ("output", *WHOLE_JOB_SECTIONS),
                f"{axis.place}: {key} changes no system, so it is the same for all trials.",
            )
            seen.add(key)
