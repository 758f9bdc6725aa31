"""A search space: job keys, and the values that each may take.

Searches see only the unit cube. A point has a place from 0 to 1 on each axis, which gives a value.
"""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from adaptmt.errors import require

MAX_POINTS = 10_000
STEPS_IN_A_RANGE = 12  # where a range has to be laid out as a grid

Point = dict[str, float]  # by the name of an axis
Settings = dict[str, Any]  # by job key


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    whole: bool = False

    def at(self, place: float) -> float:
        if self.log:
            value = self.low * (self.high / self.low) ** place
        else:
            value = self.low + (self.high - self.low) * place
        rounded = round(value) if self.whole else float(f"{value:.3g}")
        return min(max(rounded, self.low), self.high)


@dataclass(frozen=True)
class Axis:
    keys: tuple[str, ...]  # several move together
    values: tuple[Any, ...] | Range
    place: str  # the file and line, or the override

    @property
    def name(self) -> str:
        return ", ".join(self.keys)

    @property
    def is_ordered(self) -> bool:
        """Whether neighbouring places mean similar settings."""
        return isinstance(self.values, Range) or all(type(x) in (int, float) for x in self.values)

    @property
    def places(self) -> list[float]:
        """The place of each value, from the first to the last."""
        if isinstance(self.values, Range):
            steps = (n / (STEPS_IN_A_RANGE - 1) for n in range(STEPS_IN_A_RANGE))
            return list({self.at(place): place for place in steps}.values())
        return [(n + 0.5) / len(self.values) for n in range(len(self.values))]

    def at(self, place: float) -> Any:
        if isinstance(self.values, Range):
            return self.values.at(place)
        return self.values[min(int(place * len(self.values)), len(self.values) - 1)]


@dataclass(frozen=True)
class Space:
    axes: tuple[Axis, ...]

    @property
    def keys(self) -> list[str]:
        return [key for axis in self.axes for key in axis.keys]

    @property
    def has_ranges(self) -> bool:
        return any(isinstance(axis.values, Range) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(len(axis.places) for axis in self.axes)

    @property
    def corners(self) -> tuple[Point, Point]:
        """The two points that differ on every axis."""
        first, last = ({axis.name: axis.places[n] for axis in self.axes} for n in (0, -1))
        return first, last

    def settings(self, point: Point) -> Settings:
        present = [axis for axis in self.axes if axis.name in point]
        return {key: axis.at(point[axis.name]) for axis in present for key in axis.keys}

    def split(self, keys: Sequence[str]) -> tuple[Space, Space]:
        """Return the axes of these keys, and the others."""
        inside = tuple(axis for axis in self.axes if set(axis.keys) <= set(keys))
        return Space(inside), replace(self, axes=tuple(x for x in self.axes if x not in inside))

    def grid(self) -> list[Point]:
        require(
            self.size <= MAX_POINTS,
            f"the values of {', '.join(self.keys)} multiply to {self.size:,}, and a grid takes "
            f"{MAX_POINTS:,}.",
        )
        names, places = [axis.name for axis in self.axes], [axis.places for axis in self.axes]
        return [dict(zip(names, each, strict=True)) for each in itertools.product(*places)]

    def sample(self, count: int, seed: int) -> list[Point]:
        """Return points with distinct settings. A larger sample begins with a smaller one."""
        chance, found = random.Random(seed), dict[str, Point]()
        for _ in range(100 * count):  # a small space runs out of new settings
            point = {axis.name: chance.random() for axis in self.axes}
            found.setdefault(repr(self.settings(point)), point)
            if len(found) == count:
                break
        return list(found.values())
