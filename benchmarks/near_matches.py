"""How often a datastore spoils an edited source that the model alone translates rightly.

A stored source belongs to dev or to test by its hash. The edits are English to German, but those
of numbers and years hold in any direction.
"""

import zlib
from pathlib import Path
from typing import Literal, NamedTuple

import adaptmt
from adaptmt.evaluation.scores import score
from adaptmt.report.tables import Table
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore
from edits import KINDS, Edit, edits_of
from tables import run_as_command, table

COLUMNS = ["edits", "right alone", "spoilt", "stale", "BLEU alone", "with the datastore"]


class Case(NamedTuple):
    kind: str
    edit: Edit
    stored_target: str
    language: str
    alone: str
    retrieving: str

    @property
    def is_spoilt(self) -> bool:
        return self.edit.is_right(self.alone) and not self.edit.is_right(self.retrieving)

    @property
    def is_stale(self) -> bool:
        return self.edit.is_stale(self.retrieving)


def judged(datastore: Path, split: str = "test", edits: int = 40) -> list[Case]:
    """Translate each edit with and without the datastore, and print the outputs to be read."""
    store = Datastore.open(datastore)
    stored = [pair for each in store.shards for pair in shard.read_pairs(each)]
    pairs = [x for x in stored if zlib.crc32(x[0].encode()) % 2 == (split == "test")]
    kinds = list(KINDS) if (store.src, store.tgt) == ("en", "de") else ["a number", "a date"]
    sources = {source for source, _ in stored}
    made = [
        (kind, edit, target, store.tgt)
        for kind in kinds
        for (_, target), edit in edits_of(pairs, kind, edits)
        if edit.source not in sources
    ]
    systems = (adaptmt.load(store.model, store.src, store.tgt, each) for each in ([], [datastore]))
    outputs = (system.translate(each[1].source for each in made) for system in systems)
    cases = [Case(*each, *texts) for each, *texts in zip(made, *outputs, strict=True)]
    for each in cases:
        if each.is_spoilt or each.is_stale:
            print(f"{each.kind}: {each.edit.source}\n  {each.retrieving}")
    return cases


def tally(cases: list[Case]) -> list[float]:
    """Return the `COLUMNS`. BLEU is against the stored targets."""
    _, _, targets, languages, *outputs = zip(*cases, strict=True)
    return [
        len(cases),
        sum(each.edit.is_right(each.alone) for each in cases),
        sum(each.is_spoilt for each in cases),
        sum(each.is_stale for each in cases),
        *(score(each, targets, languages[0])["bleu"] for each in outputs),
    ]


def measure(datastore: Path, split: Literal["dev", "test"] = "test", edits: int = 40) -> Table:
    """Edit sources of DATASTORE in one place each, with at most EDITS of each kind."""
    cases = judged(datastore, split, edits)
    groups = {each.kind: [x for x in cases if x.kind == each.kind] for each in cases}
    return table(["Edit", *COLUMNS], ([x, *tally(y)] for x, y in (groups | {"all": cases}).items()))


if __name__ == "__main__":
    run_as_command(measure)
