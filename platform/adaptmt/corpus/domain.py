"""A domain in one direction: a folder of line-aligned files named SPLIT.LANGUAGE."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

from adaptmt.corpus.lines import read_lines
from adaptmt.corpus.text import Bitext, Text
from adaptmt.errors import AdaptmtError, require

SAMPLE = Path(__file__).with_name("sample")
UNLABELLED = "unlabelled"
SPLITS = ("train", "dev", "test", UNLABELLED)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Domain:
    """Splits are read when first used, so a job needs only the files that it uses."""

    folder: Path
    src: str
    tgt: str
    one_of_several: bool = False  # directions, over the same folder
    halved_dev: bool = False  # so that nothing is scored on what it has learnt from

    @property
    def name(self) -> str:
        return self.folder.name + (f":{self.src}-{self.tgt}" if self.one_of_several else "")

    @cached_property
    def train(self) -> Bitext:
        """The training pairs, less those that would teach nothing or inflate a score."""
        pairs = self.read("train")
        complete = [pair for pair in pairs if all(pair)]
        kept = [pair for pair in complete if pair[0] not in self._held_out]
        if len(kept) < len(pairs):
            log.warning(
                "%s: left out %d of %d training pairs: %d with an empty side, %d also in dev or "
                "test",
                self.folder,
                len(pairs) - len(kept),
                len(pairs),
                len(pairs) - len(complete),
                len(complete) - len(kept),
            )
        require(bool(kept), f"{self.path('train', self.src)}: no training pairs are left.")
        return Bitext.of(kept)

    @cached_property
    def dev(self) -> Bitext:
        """The dev pairs that methods may learn from."""
        return Bitext.of(pair for pair in self.read("dev") if pair[0] not in self._scored_only)

    @cached_property
    def test(self) -> Bitext:
        return self.read("test")

    def scored(self, split: str) -> Bitext:
        if split == "dev" and self.halved_dev:
            return Bitext.of(pair for pair in self.read("dev") if pair[0] in self._scored_only)
        return self.test if split == "test" else self.dev

    @cached_property
    def unlabelled(self) -> Text:
        """What stands for the domain in SCD: its dev sources, or else its unlabelled file."""
        require(
            self.has("dev") or self.has(UNLABELLED),
            f"{self.folder} has no source text to distil on: no dev.{self.src} and no "
            f"{UNLABELLED}.{self.src}.",
        )
        if self.has("dev"):
            return self._sources("dev", self._scored_only)
        return self._sources(UNLABELLED, set())

    @cached_property
    def pool(self) -> Text:
        """The most source text that there is, without dev and test sentences if it can be."""
        for split in (UNLABELLED, "train"):
            if self.has(split):
                return self._sources(split, self._held_out)
        return self.unlabelled

    @property
    def has_monolingual(self) -> bool:
        """Whether there is target text that translates nothing in the folder."""
        return self.path(UNLABELLED, self.tgt).exists()

    def reversed(self) -> "Domain":
        return replace(self, src=self.tgt, tgt=self.src)

    def has(self, split: str) -> bool:
        return self.path(split, self.src).exists()

    def has_references(self, split: str) -> bool:
        return self.has(split) and self.path(split, self.tgt).exists()

    def path(self, split: str, language: str) -> Path:
        return self.folder / f"{split}.{language}"

    @cached_property
    def _held_out(self) -> set[str]:
        paths = [self.path(split, self.src) for split in ("dev", "test") if self.has(split)]
        return {source for path in paths for source in read_lines(path)}

    @cached_property
    def _scored_only(self) -> set[str]:
        """Every other dev source. All copies of a sentence fall in the same half."""
        if not self.halved_dev:
            return set()
        path = self.path("dev", self.src)
        sources = list(dict.fromkeys(filter(None, read_lines(path))))
        require(len(sources) > 1, f"{path} has too few sentences to be halved.")
        return set(sources[1::2])

    def _sources(self, split: str, unwanted: set[str]) -> Text:
        path = self.path(split, self.src)
        lines = tuple(line for line in read_lines(path) if line and line not in unwanted)
        require(bool(lines), f"{path} holds no text{' but that of dev and test' * bool(unwanted)}.")
        return Text(lines)

    def read(self, split: str) -> Bitext:
        paths = self.path(split, self.src), self.path(split, self.tgt)
        sources, targets = map(read_lines, paths)
        aligned = min(len(sources), len(targets))
        # Blank lines at the end of one file shift nothing, so they are no mismatch.
        if any(sources[aligned:]) or any(targets[aligned:]):
            raise AdaptmtError(
                f"{paths[0]} has {len(sources)} lines but {paths[1]} has {len(targets)}. "
                "Line N of one must translate line N of the other."
            )
        pairs = list(zip_longest(sources, targets, fillvalue=""))
        while pairs and not any(pairs[-1]):
            pairs.pop()
        require(bool(pairs), f"{paths[0]} holds no text.")
        return Bitext.of(pairs)


def domain_names(data: Path, needed: Iterable[str], src: str) -> list[str]:
    """Every domain folder below `data`, among which the needed ones must be."""
    require(data.is_dir(), f"{data}: no such folder. `data` is a folder of domain folders.")
    present = sorted(p.name for p in data.iterdir() if p.is_dir() and not p.name.startswith("."))
    require(bool(present), f"{data} holds no domain folders, such as medical/train.{src}.")
    for name in needed:
        require(name in present, f"{data} has no domain {name!r}. It has: {', '.join(present)}.")
    return present


def in_directions(
    folder: Path, directions: Sequence[str], halved_dev: bool = False
) -> list[Domain]:
    """Directions are written `el>en`. A side of `*` is every other language in the folder."""
    pairs: list[tuple[str, str]] = []
    for src, tgt in (direction.split(">") for direction in directions):
        if "*" in (src, tgt):
            files = (path for split in SPLITS for path in folder.glob(f"{split}.*"))
            endings = {path.name.partition(".")[2] for path in files} - {src, tgt}
            others = sorted(each for each in endings if re.fullmatch(r"[\w-]+", each))
            require(bool(others), f"{folder} has no other language for {src}>{tgt}.")
            pairs += [(other, tgt) if src == "*" else (src, other) for other in others]
        else:
            pairs.append((src, tgt))
    pairs = list(dict.fromkeys(pairs))
    return [Domain(folder, src, tgt, len(pairs) > 1, halved_dev) for src, tgt in pairs]
