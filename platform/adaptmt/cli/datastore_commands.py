"""The options of `adaptmt datastore`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from adaptmt.cli.options import (
    DraftsOption,
    EncodingOption,
    ModelOption,
    OutOption,
    OwnStoreArgument,
    PairsOption,
    PromptOption,
    SrcOption,
    StoreArgument,
    TgtOption,
)

app = typer.Typer(help="Datastores for nearest-neighbour translation.")


@app.command()
def build(
    model: ModelOption,
    src: SrcOption,
    tgt: TgtOption,
    data: Annotated[
        Path,
        Option(
            help="A file of pairs or of target text, or a domain folder, at best with dev pairs. "
            "Or a datastore, to rebuild it for this model."
        ),
    ],
    out: OutOption,
    reverse_model: Annotated[
        str | None, Option(help="Back-translates unlabelled.TGT, which is then the only data.")
    ] = None,
    rounds: Annotated[int, Option(help="The most rounds of back-translation.")] = 3,
    gate: Annotated[bool, Option(help="Without it, one lambda is tuned on dev.")] = True,
    k: Annotated[int | None, Option(help="Neighbours a token: 32, or 8 without a gate.")] = None,
    workers: Annotated[int | None, Option(help="By default it follows the cluster.")] = None,
    encoding: EncodingOption = None,
    drafts: DraftsOption = False,
    prompt: PromptOption = None,
) -> None:
    """Build a datastore from parallel or monolingual text, and fit its gate."""
    from adaptmt.cli.build import build
    from adaptmt.data.domain import Domain
    from adaptmt.data.remote import fetched_data
    from adaptmt.methods.shared.knn_settings import KnnSettings
    from adaptmt.runs.job import Resources

    knn = KnnSettings(gate, k, rounds=rounds, beam=1, data="all")
    domain = Domain(
        fetched_data(data), src, tgt, encoding=encoding, all_for_training=True, drafts=drafts
    )
    build(model, reverse_model, domain, out, knn, Resources(workers), prompt)


@app.command()
def add(
    store: OwnStoreArgument,
    source: Annotated[str | None, Option(help="A source sentence.")] = None,
    target: Annotated[str | None, Option(help="Its translation.")] = None,
    data: PairsOption = None,
    model: Annotated[str | None, Option(help="Where its model is, if it moved.")] = None,
    encoding: EncodingOption = None,
    drafts: DraftsOption = False,
) -> None:
    """Add approved translations, such as post-edits."""
    from adaptmt.cli.datastore import add

    add(store, source, target, data, model, encoding, drafts)


@app.command()
def remove(
    store: OwnStoreArgument,
    source: Annotated[str | None, Option(help="The pairs with this source sentence.")] = None,
    target: Annotated[str | None, Option(help="The pairs with this translation.")] = None,
    data: PairsOption = None,
    origin: Annotated[
        Path | None, Option(help="All that came from this file, which need not exist any more.")
    ] = None,
    encoding: EncodingOption = None,
) -> None:
    """Remove pairs, and delete their text from the disk."""
    from adaptmt.cli.datastore import remove

    remove(store, source, target, data, origin, encoding)


@app.command()
def info(store: StoreArgument) -> None:
    """Show a datastore's model, index and origins."""
    from adaptmt.cli.datastore import info

    info(store)


@app.command()
def copy(store: StoreArgument, out: OutOption) -> None:
    """Copy a datastore out of a run, to move or edit it."""
    from adaptmt.cli.datastore import copy

    copy(store, out)
