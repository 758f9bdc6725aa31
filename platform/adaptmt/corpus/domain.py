"""A domain: a folder of line-aligned files named SPLIT.LANGUAGE."""

import logging
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

from adaptmt.corpus.lines import read_lines
from adaptmt.corpus.text import Bitext, Text
from adaptmt.errors import AdaptmtError, require

SAMPLE = Path(__file__).with_name("sample")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Domain:
    """Splits are read when first used, so a job needs only the files that it uses."""

    folder: Path
    src: str
    tgt: str

    @cached_property
    def train(self) -> Bitext:
        """The training pairs, less those that would teach nothing or inflate a score."""
        held_out = {
            source
            for split in ("dev", "test")
            if self.has(split)
            for source in read_lines(self.path(split, self.src))
        }
        pairs = self._read("train")
        complete = [pair for pair in pairs if all(pair)]
        kept = [pair for pair in complete if pair[0] not in held_out]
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
        return self._read("dev")

    @cached_property
    def test(self) -> Bitext:
        return self._read("test")

    @cached_property
    def unlabelled(self) -> Text:
        """What stands for the domain once its training data is gone: the dev sources."""
        path = self.path("dev", self.src)
        lines = tuple(filter(None, read_lines(path)))
        require(bool(lines), f"{path} holds no text.")
        return Text(lines)

    def has(self, split: str) -> bool:
        return self.path(split, self.src).exists()

    def path(self, split: str, language: str) -> Path:
        return self.folder / f"{split}.{language}"

    def _read(self, split: str) -> Bitext:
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


def find_domains(data: Path, names: list[str] | None, src: str, tgt: str) -> dict[str, Domain]:
    """The named domain folders below `data`, or all of them."""
    require(data.is_dir(), f"{data}: no such folder. `data` is a folder of domain folders.")
    present = sorted(p.name for p in data.iterdir() if p.is_dir() and not p.name.startswith("."))
    require(bool(present), f"{data} holds no domain folders, such as medical/train.{src}.")
    for name in names or ():
        require(name in present, f"{data} has no domain {name!r}. It has: {', '.join(present)}.")
    return {name: Domain(data / name, src, tgt) for name in names or present}
