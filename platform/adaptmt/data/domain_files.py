"""A domain's splits as its files have them, before a job leaves anything out."""

import logging
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from adaptmt.data.formats import aligned
from adaptmt.data.formats.reading import holds_pairs, units_of
from adaptmt.data.formats.unit import EMPTY, Sides, Unit
from adaptmt.data.layout import SPLITS, UNLABELLED, Group, Layout, layout_of, name_of
from adaptmt.data.normalising import plain_pair
from adaptmt.data.splitting import PARALLEL_SPLITS, split_pairs
from adaptmt.data.text import Pair
from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.paths import exists, is_dir

UNSPLIT = "all"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DomainFiles:
    """A side is 0 for the source and 1 for the target. Nothing is read before it is used."""

    location: Path
    sides: Sides
    encoding: str | None = None
    all_for_training: bool = False  # if it came in one piece

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.location, self.sides)

    @cached_property
    def flaws(self) -> dict[str, Counter[str]]:
        """The units read so far that were no pairs, counted by split."""
        return {}

    @property
    def paths(self) -> list[Path]:
        named, unsplit, _ = self.layout
        return [path for group in (*named.values(), *unsplit) for path in group.paths]

    @property
    def training_paths(self) -> list[Path]:
        named, unsplit, _ = self.layout
        groups = [named["train"]] if "train" in named else unsplit
        return [path for group in groups for path in group.paths]

    def has(self, split: str, side: int) -> bool:
        if split in self.layout.named:
            return bool(self.layout.named[split].sides[side])
        made = PARALLEL_SPLITS[:1] if self.all_for_training else PARALLEL_SPLITS
        return bool(self.layout.unsplit) and split in made

    def path(self, split: str, side: int) -> Path:
        """Return where that text is, or where it is missed."""
        if group := self.layout.named.get(split):
            return group.sides[side] or Path(f"{group.stem}.{self.sides[side]}")
        if self.layout.unsplit and split != UNLABELLED:
            return self.location
        beside = self.location.parent / name_of(self.location)
        stem = self.location / split if is_dir(self.location) else beside
        return Path(f"{stem}.{self.sides[side]}")

    def lines(self, split: str, side: int) -> list[str]:
        """Return one side. For a line-aligned split, only that side's file is needed."""
        self._require(split, side)
        if split in self.layout.named and not holds_pairs(self.path(split, side)):
            return list(aligned.segments(UserFile(self.path(split, side), self.encoding)))
        units = (each for each in self._units(split) if each.flaw in (None, EMPTY))
        return [plain_pair((each.src, each.tgt))[side] for each in units]

    def pairs(self, split: str) -> list[Pair]:
        """Return those with both sides. Only here do targets keep their no-break spaces."""
        units = self._units(split)
        self.flaws[split] = Counter(unit.flaw for unit in units if unit.flaw)
        return [(unit.src, unit.tgt) for unit in units if not unit.flaw]

    def rows(self, split: str) -> list[Pair]:
        """Return pairs to score. Line-aligned files keep every line, so translations line up."""
        if split not in self.layout.named or holds_pairs(self.path(split, 0)):
            return list(map(plain_pair, self.pairs(split)))
        found = {unit.line: plain_pair((unit.src, unit.tgt)) for unit in self._units(split)}
        return [found.get(line, ("", "")) for line in range(1, max(found, default=0) + 1)]

    def parts(self) -> Iterator[tuple[str, Group, Iterator[Unit]]]:
        """Stream everything. A monolingual line is a unit with one side and no flaw."""
        named, unsplit, _ = self.layout
        endings = " or ".join(f".{each}" for each in self.sides[:2])
        missing = f"has no files of pairs, and none that end in {endings}"
        missing = missing if exists(self.location) else "No such file or directory"
        require(bool(named or unsplit), f"{self.location}: {missing}.")
        yield from ((UNSPLIT, group, self._stream(group)) for group in unsplit)
        for split, group in ((split, named[split]) for split in SPLITS if split in named):
            if all(group.sides) and (split != UNLABELLED or len(group.paths) == 1):
                yield split, group, self._stream(group)
                continue
            for side, path in enumerate(group.sides):
                if path:
                    yield path.name, Group(group.stem, (path, path)), self._monolingual(path, side)

    def places_of(self, wanted: Container[Pair]) -> Iterator[tuple[Pair, str]]:
        """Find training pairs in the files, and yield each with its file and line."""
        for split, group, units in self.parts():
            for unit in units if split in ("train", UNSPLIT) else ():
                if not unit.flaw and (pair := plain_pair((unit.src, unit.tgt))) in wanted:
                    yield pair, f"{group.paths[0].name}:{unit.line}"

    def all_pairs(self) -> Iterator[Pair]:
        """Stream the pairs of each split, or monolingual text if there are no pairs."""
        parts, flaws, count = list(self.parts()), Counter[str](), 0
        for _, _, units in [x for x in parts if x[0] in (UNSPLIT, *PARALLEL_SPLITS)] or parts:
            for _, source, target, flaw in units:
                if flaw:
                    flaws[flaw] += 1
                else:
                    count += 1
                    yield plain_pair((source, target))
        note_dropped(self.location, flaws, count, "pairs")
        require(count > 0, f"{self.location} holds no pairs.")

    def _stream(self, group: Group) -> Iterator[Unit]:
        return units_of(tuple(UserFile(path, self.encoding) for path in group.paths), self.sides)

    def _monolingual(self, path: Path, side: int) -> Iterator[Unit]:
        for number, line in enumerate(aligned.segments(UserFile(path, self.encoding)), 1):
            if line:
                yield Unit(number, "", line) if side else Unit(number, line, "")

    def _units(self, split: str) -> list[Unit]:
        for side in (0, 1):
            self._require(split, side)
        if split not in self._read:
            if split in self.layout.named:
                self._read[split] = list(self._stream(self.layout.named[split]))
            else:
                self._read.update(self._split_by_hash())
        return self._read[split]

    @cached_property
    def _read(self) -> dict[str, list[Unit]]:
        return {}

    def _split_by_hash(self) -> dict[str, list[Unit]]:
        units = [unit for group in self.layout.unsplit for unit in self._stream(group)]
        if self.all_for_training:
            return {"train": units}
        pairs = [unit for unit in units if not unit.flaw]
        numbers = split_pairs(((unit.src, unit.tgt) for unit in pairs), *self.sides[:2])
        require(any(numbers), f"{self.location}: too few pairs to split into train, dev and test.")
        found: dict[str, list[Unit]] = {split: [] for split in PARALLEL_SPLITS}
        for unit, number in zip(pairs, numbers, strict=True):
            found[PARALLEL_SPLITS[number]].append(unit)
        found["train"] += [unit for unit in units if unit.flaw]
        return found

    def _require(self, split: str, side: int) -> None:
        if not self.has(split, side):
            # Of a stem with one file, it is the other that is missed.
            path = self.path(split, 1 - side if exists(self.path(split, side)) else side)
            raise AdaptmtError(f"{path}: No such file or directory")


def note_dropped(location: Path, dropped: Counter[str], kept: int, what: str) -> None:
    if dropped:
        listed = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        counts = f"{dropped.total():,} of {kept + dropped.total():,}"
        log.warning("%s: left out %s %s: %s", location, counts, what, listed)
