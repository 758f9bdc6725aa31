"""How often a datastore spoils an edited source that the model alone translates rightly.

A stored source belongs to dev or to test by its hash. The edits are English to German, but those
of numbers and years hold in any direction.
"""

import zlib
from operator import add
from pathlib import Path
from typing import Annotated, Literal

import typer

import adaptmt
from adaptmt.evaluation.scores import score
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore
from edits import KINDS, edits_of


def main(
    datastore: Path,
    split: Literal["dev", "test"] = "test",
    edits: Annotated[int, typer.Option(help="The most of each kind.")] = 40,
) -> None:
    """Edit sources of DATASTORE in one place each, and print the outputs that it spoils."""
    store = Datastore.open(datastore)
    stored = [pair for each in store.shards for pair in shard.read_pairs(each)]
    pairs = [x for x in stored if zlib.crc32(x[0].encode()) % 2 == (split == "test")]
    kinds = list(KINDS) if (store.src, store.tgt) == ("en", "de") else ["a number", "a date"]
    sources = {source for source, _ in stored}
    cases = [
        (kind, target, edit)
        for kind in kinds
        for (_, target), edit in edits_of(pairs, kind, edits)
        if edit.source not in sources
    ]
    lines = [edit.source for _, _, edit in cases]
    systems = (adaptmt.load(store.model, store.src, store.tgt, each) for each in ([], [datastore]))
    alone, retrieving = (each.translate(lines) for each in systems)

    counts = {kind: [0, 0, 0, 0] for kind in (*kinds, "all")}
    for (kind, _, edit), own, output in zip(cases, alone, retrieving, strict=True):
        is_spoilt = edit.is_right(own) and not edit.is_right(output)
        if is_spoilt or edit.is_stale(output):
            print(f"{kind}: {edit.source}\n  {output}")
        for row in (counts[kind], counts["all"]):
            row[:] = map(
                add, row, (1, edit.is_right(own), is_spoilt, edit.is_stale(output)), strict=True
            )
    print(f"\n{'':20} edits  right alone  spoilt  stale")
    for kind, (made, right, spoilt, stale) in counts.items():
        print(f"{kind:20} {made:5} {right:12} {spoilt:7} {stale:6}")
    targets = [target for _, target, _ in cases]
    kept = (score(each, targets, store.tgt)["bleu"] for each in (alone, retrieving))
    print("BLEU against the stored targets: {:.1f} alone, {:.1f} with the datastore".format(*kept))


if __name__ == "__main__":
    typer.run(main)
