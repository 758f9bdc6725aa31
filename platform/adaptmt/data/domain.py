"""A domain in one direction: what a job may learn from, and what it is scored on."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from adaptmt.data.domain_files import DomainFiles, note_dropped
from adaptmt.data.formats.unit import Sides
from adaptmt.data.layout import UNLABELLED, languages_in, name_of
from adaptmt.data.normalising import plain_pair
from adaptmt.data.splitting import hashed, likeness
from adaptmt.data.text import Bitext, Text
from adaptmt.errors import require

SAMPLE = Path(__file__).with_name("sample")
IN_DEV_OR_TEST, IN_TEST = "also in dev or test", "also in test"
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 2000  # of the training pairs, where there is no dev

KeepOut = Literal["similar", "sources", "nothing"]


@dataclass(frozen=True)
class ScoredText:
    """The dev and test sentences of all a job's domains, by their likeness."""

    members: tuple[DomainFiles, ...]

    @cached_property
    def test(self) -> set[bytes]:
        return self._in("test")

    @cached_property
    def dev_or_test(self) -> set[bytes]:
        return self._in("dev") | self.test

    def _in(self, split: str) -> set[bytes]:
        texts = (
            x.lines(split, side) for x in self.members for side in (0, 1) if x.has(split, side)
        )
        return {likeness(line) for lines in texts for line in lines if line}


@dataclass(frozen=True)
class Domain:
    """Splits are read when first used, so a job needs only the files that it uses."""

    location: Path
    src: str
    tgt: str
    by_name: bool = False  # its files are read in several directions, so must name their languages
    halved_dev: bool = False  # so that nothing is scored on what it has learnt from
    encoding: str | None = None
    keep_out: KeepOut = "similar"
    all_for_training: bool = False  # if it came in one piece
    among: ScoredText | None = None  # of a job, or else its own
    drafts: bool = False  # whether unfinished translations count as pairs

    @property
    def title(self) -> str:
        return name_of(self.location)

    @property
    def name(self) -> str:
        return self.title + (f":{self.src}-{self.tgt}" if self.by_name else "")

    @cached_property
    def files(self) -> DomainFiles:
        sides = Sides(self.src, self.tgt, self.by_name, self.drafts)
        own = DomainFiles(self.location, sides, self.encoding, self.all_for_training)
        return next((x for x in self.among.members if x == own), own) if self.among else own

    @cached_property
    def dropped(self) -> dict[str, Counter[str]]:
        """The amount of each text in use that was left out, by reason."""
        return {}

    @cached_property
    def train(self) -> Bitext:
        """The training pairs, less those that would teach nothing or inflate a score."""
        return Bitext.of(map(plain_pair, self.verbatim_train))

    @cached_property
    def verbatim_train(self) -> Bitext:
        """The same with their targets' no-break spaces, for a datastore's exact matches."""
        pairs, is_scored = self.files.pairs("train"), self._is_scored(0)
        either_side = self.keep_out == "similar"
        kept = [x for x in pairs if not (is_scored(x[0]) or (either_side and is_scored(x[1])))]
        self._note("train", "training pairs", len(kept), {IN_DEV_OR_TEST: len(pairs) - len(kept)})
        require(bool(kept), f"{self.files.path('train', 0)}: no training pairs are left.")
        return Bitext.of(kept)

    @cached_property
    def dev(self) -> Bitext:
        """The dev pairs that methods may learn from."""
        pairs = [pair for pair in self._rows("dev") if pair[0] not in self._scored_only]
        kept = [pair for pair in pairs if not any(map(self._is_in_test, pair))]
        self._note("dev", "dev pairs", len(kept), {IN_TEST: len(pairs) - len(kept)})
        return Bitext.of(kept)

    @cached_property
    def train_and_dev(self) -> tuple[Bitext, Bitext]:
        """The pairs to train on, and in a random order those to choose a checkpoint on.

        Without dev pairs, some are held out, together with every copy of their sources.
        """
        dev = [pair for pair in self.dev if all(pair)] if self.has_references("dev") else []
        if dev:
            return self.train, Bitext.of(dev).split(0, seed=0)[1]
        keys = [hashed(likeness(source)) for source in self.train.sources.lines]
        distinct = set(keys)
        size = min(math.ceil(HELD_OUT_SHARE * len(distinct)), MOST_HELD_OUT)
        held_out = set(heapq.nsmallest(size, distinct))
        by_key = {key: pair for key, pair in zip(keys, self.train, strict=True) if key in held_out}
        rest = (pair for key, pair in zip(keys, self.train, strict=True) if key not in held_out)
        return Bitext.of(rest) or self.train, Bitext.of(map(by_key.__getitem__, sorted(by_key)))

    @cached_property
    def test(self) -> Bitext:
        return self.scored("test")

    def scored(self, split: str) -> Bitext:
        pairs = self._rows(split)
        if split not in self.dropped:
            self._note(split, f"{split} pairs", len(pairs), {})
        if split == "dev" and self.halved_dev:
            return Bitext.of(pair for pair in pairs if pair[0] in self._scored_only)
        return Bitext.of(pairs)

    @cached_property
    def unlabelled(self) -> Text:
        """The text that stands for the domain in SCD: its dev sources, or other source text."""
        require(
            self.has("dev") or self.has(UNLABELLED),
            f"{self.location} has no source text to distil on: no dev.{self.src} and no "
            f"{UNLABELLED}.{self.src}.",
        )
        if not self.has("dev"):
            return self._text(UNLABELLED, 0, self._is_in_test, IN_TEST)
        lines = [line for line in self.files.lines("dev", 0) if line]
        if lines and all(map(self._is_in_test, lines)) and self.has("train"):
            return self.pool.sample(len(lines), seed=0)
        return self._text("dev", 0, self._is_in_test, IN_TEST)

    @cached_property
    def pool(self) -> Text:
        """The most source text that there is, without dev and test sentences if it can be."""
        for split in (UNLABELLED, "train"):
            if self.has(split):
                return self._text(split, 0, self._is_scored(0), IN_DEV_OR_TEST)
        return self.unlabelled

    def sample_of_pool(self, size: int, seed: int | str) -> Text:
        """Every order asks for the same sample, so it is drawn once."""
        if (size, seed) not in self._samples:
            self._samples[size, seed] = self.pool.sample(size, seed)
        return self._samples[size, seed]

    @cached_property
    def _samples(self) -> dict[tuple[int, int | str], Text]:
        return {}

    @cached_property
    def monolingual(self) -> Text:
        """The target text that translates nothing in the domain."""
        return self._text(UNLABELLED, 1, self._is_scored(1), IN_DEV_OR_TEST)

    @property
    def has_monolingual(self) -> bool:
        return self.files.has(UNLABELLED, 1)

    def has(self, split: str) -> bool:
        return self.files.has(split, 0)

    def has_references(self, split: str) -> bool:
        return self.has(split) and self.files.has(split, 1)

    def turned(self, src: str, tgt: str) -> Domain:
        is_same = (src, tgt) == (self.src, self.tgt)
        return self if is_same else replace(self, src=src, tgt=tgt, by_name=True)

    @cached_property
    def _scored_text(self) -> ScoredText:
        if self.among and self.files in self.among.members:
            return self.among
        return ScoredText((self.files, *(self.among.members if self.among else ())))

    def _is_scored(self, side: int) -> Callable[[str], bool]:
        if self.keep_out == "similar":
            scored = self._scored_text.dev_or_test
            return lambda line: likeness(line) in scored
        splits = [
            x for x in ("dev", "test") if self.keep_out == "sources" and self.files.has(x, side)
        ]
        return {line for split in splits for line in self.files.lines(split, side)}.__contains__

    def _is_in_test(self, line: str) -> bool:
        return self.keep_out == "similar" and likeness(line) in self._scored_text.test

    @cached_property
    def _scored_only(self) -> set[str]:
        """The set of every other dev source. All copies of a sentence fall in the same half."""
        if not self.halved_dev:
            return set()
        sources = list(dict.fromkeys(filter(None, self.files.lines("dev", 0))))
        path = self.files.path("dev", 0)
        require(len(sources) > 1, f"{path} has too few sentences to be halved.")
        return set(sources[1::2])

    def _rows(self, split: str) -> list[tuple[str, str]]:
        rows = self.files.rows(split)
        require(bool(rows), f"{self.files.path(split, 0)} holds no pairs.")
        return rows

    def _text(self, split: str, side: int, is_barred: Callable[[str], bool], reason: str) -> Text:
        unwanted = self._scored_only if split == "dev" else ()
        lines = [line for line in self.files.lines(split, side) if line and line not in unwanted]
        kept, language = tuple(x for x in lines if not is_barred(x)), self.files.sides[side]
        key = f"{split}.{language}"
        self._note(key, f"lines of {key}", len(kept), {reason: len(lines) - len(kept)})
        path = self.files.path(split, side)
        require(bool(kept), f"{path} holds no text{f' that is not {reason}' * bool(lines)}.")
        return Text(kept)

    def _note(self, key: str, what: str, kept: int, reasons: dict[str, int]) -> None:
        dropped = self.files.flaws.get(key, Counter()) + Counter(reasons)
        if dropped != self.dropped.get(key):
            note_dropped(self.location, dropped, kept, what)
        self.dropped[key] = dropped


def in_directions(domain: Domain, directions: Sequence[str]) -> list[Domain]:
    """Directions are written `el>en`. A side of `*` is every other language in the folder."""
    pairs: list[tuple[str, str]] = []
    for src, tgt in (direction.split(">") for direction in directions):
        if "*" in (src, tgt):
            others = [each for each in languages_in(domain.location) if each not in (src, tgt)]
            require(bool(others), f"{domain.location} has no other language for {src}>{tgt}.")
            pairs += [(other, tgt) if src == "*" else (src, other) for other in others]
        else:
            pairs.append((src, tgt))
    pairs = list(dict.fromkeys(pairs))
    return [replace(domain, src=src, tgt=tgt, by_name=len(pairs) > 1) for src, tgt in pairs]


def scored_text_of(domains: Iterable[Domain]) -> ScoredText:
    return ScoredText(tuple(each.files for each in domains))
