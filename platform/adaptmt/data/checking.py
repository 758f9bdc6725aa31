"""What is in a corpus, and what is likely to be wrong with it. No text is kept, only hashes."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adaptmt.data.cleaning import COPIED, LOPSIDED, lopsided
from adaptmt.data.domain_files import UNSPLIT, DomainFiles
from adaptmt.data.formats.unit import EMPTY, Unit
from adaptmt.data.language_id import SwapCheck
from adaptmt.data.layout import Group
from adaptmt.data.splitting import PARALLEL_SPLITS, deciding_side, hashed, likeness, splits_of

DUPLICATE, OVERLONG, SWAPPED = "duplicate", "overlong", "likely swapped"
MOST_CHARACTERS = 1000  # about 250 tokens
SHOWN_PLACES = 3

# Which of some pairs, by index, do not fit a model.
TooLong = Callable[[list[tuple[str, str]]], list[int]]
PAIRS_AT_ONCE = 2048


@dataclass
class Finding:
    count: int = 0
    places: list[str] = field(default_factory=list)  # the first few


class Lengths(NamedTuple):
    median: int
    percentile_95: int
    longest: int


class Part(NamedTuple):
    """A split's pairs, or the lines of one monolingual file."""

    name: str
    size: int
    lengths: dict[str, Lengths]  # in characters, by language
    findings: dict[str, Finding]
    judged: int  # for swapped sides


class Check(NamedTuple):
    parts: list[Part]
    made: dict[str, int]  # the size of each split that the hash would make
    overlaps: dict[tuple[str, str], int]  # how much of the first part shares a side with the second


def check(files: DomainFiles, swaps: SwapCheck, too_long: TooLong | None = None) -> Check:
    tallies: dict[str, _Tally] = {}
    for name, group, units in files.parts():
        tallies.setdefault(name, _Tally(swaps, too_long)).add(group, units)
    parts = [tally.part(name, files.sides[:2]) for name, tally in tallies.items()]
    keys = {name: tally.keys() for name, tally in tallies.items()}
    made = {}
    if UNSPLIT in keys:
        whole = keys.pop(UNSPLIT)
        splits = splits_of(whole[:, deciding_side(*files.sides[:2])])
        keys = {name: whole[splits == number] for number, name in enumerate(PARALLEL_SPLITS)} | keys
        made = {name: len(keys[name]) for name in PARALLEL_SPLITS}
    in_order = sorted(keys, key=lambda name: (name == "test", name == "dev"))
    overlaps = {
        (first, second): int(np.isin(keys[first], keys[second][keys[second] > 0]).any(1).sum())
        for first, second in combinations(in_order, 2)
        if second in ("dev", "test")
    }
    return Check(parts, made, overlaps)


class _Tally:
    def __init__(self, swaps: SwapCheck, too_long: TooLong | None) -> None:
        self._swaps, self._too_long, self._judged = swaps, too_long, 0
        self._keys, self._lengths = array("Q"), array("I")  # of both sides, in turn
        self._exact, self._lines = array("q"), array("I")
        self._starts: dict[int, str] = {}  # the file in which each run of pairs lies
        self._flagged: dict[str, array[int]] = defaultdict(lambda: array("I"))  # pairs by number
        self._flaws: dict[str, Finding] = {EMPTY: Finding()}

    def add(self, group: Group, units: Iterator[Unit]) -> None:
        file = self._starts[len(self._lines)] = group.paths[0].name
        waiting: list[tuple[str, str]] = []
        for line, source, target, flaw in units:
            if flaw:
                finding = self._flaws.setdefault(flaw, Finding())
                finding.count += 1
                finding.places += [f"{file}:{line}"][: SHOWN_PLACES - len(finding.places)]
                continue
            number = len(self._lines)
            self._lines.append(line)
            self._exact.append(hash((source, target)))
            self._keys.extend([hashed(likeness(x)) if x else 0 for x in (source, target)])
            self._lengths.extend((len(source), len(target)))
            if source == target:
                self._flagged[COPIED].append(number)
            elif source and target and self._swaps.takes(number):
                self._judged += 1
                if self._swaps.is_swapped(source, target):
                    self._flagged[SWAPPED].append(number)
            if self._too_long:
                waiting.append((source, target))
                if len(waiting) == PAIRS_AT_ONCE:
                    self._measure(waiting)
        self._measure(waiting)

    def keys(self) -> NDArray:
        return np.asarray(self._keys).reshape(-1, 2)

    def part(self, name: str, languages: tuple[str, str]) -> Part:
        lengths = np.asarray(self._lengths).reshape(-1, 2)
        is_repeat = np.ones(len(lengths), bool)
        is_repeat[np.unique(self._exact, return_index=True)[1]] = False
        overlong = np.flatnonzero(lengths.max(1, initial=0) > MOST_CHARACTERS)
        flagged = {
            DUPLICATE: np.flatnonzero(is_repeat),
            OVERLONG: self._flagged[OVERLONG] if self._too_long else overlong,
            SWAPPED: self._flagged[SWAPPED],
            COPIED: self._flagged[COPIED],
            LOPSIDED: lopsided(lengths),
        }
        findings = {
            reason: Finding(len(numbers), [self._place(int(x)) for x in numbers[:SHOWN_PLACES]])
            for reason, numbers in flagged.items()
        }
        summaries = {
            language: Lengths(*map(int, np.percentile(side, [50, 95, 100], method="nearest")))
            for language, side in zip(languages, lengths.T, strict=True)
            if side.any()
        }
        return Part(name, len(lengths), summaries, self._flaws | findings, self._judged)

    def _measure(self, waiting: list[tuple[str, str]]) -> None:
        if self._too_long and waiting:
            first = len(self._lines) - len(waiting)
            self._flagged[OVERLONG].extend(first + each for each in self._too_long(waiting))
            waiting.clear()

    def _place(self, number: int) -> str:
        file = self._starts[max(start for start in self._starts if start <= number)]
        return f"{file}:{self._lines[number]}"
