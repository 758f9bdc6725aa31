"""The options of `adaptmt data`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from adaptmt.cli.options import (
    DraftsOption,
    EncodingOption,
    SrcOption,
    TgtOption,
    on_disk,
)

app = typer.Typer(help="Check your own data, or get the papers'.")


@app.command()
def check(
    path: Annotated[Path, Argument(help="A file, a domain folder, or a folder of domains.")],
    src: SrcOption,
    tgt: TgtOption,
    dump: Annotated[
        bool, Option("--dump", help="Write the pairs as they are read, as JSON Lines.")
    ] = False,
    model: Annotated[str | None, Option(help="Count what is too long for this model.")] = None,
    encoding: EncodingOption = None,
    drafts: DraftsOption = False,
) -> None:
    """Report counts, lengths, likely faults, and overlap between splits."""
    from adaptmt.cli.data import check
    from adaptmt.data.formats.unit import Sides

    check(path, Sides(src, tgt, drafts=drafts), encoding, model, dump)


@app.command()
def fetch(
    src: SrcOption,
    tgt: TgtOption,
    out: Annotated[Path, Option(help="Gets a folder for each domain.", callback=on_disk)],
    domain: Annotated[
        list[str] | None, Option(help="it, koran, law, medical or subtitles. All by default.")
    ] = None,
    max_pairs: Annotated[int, Option(min=3, help="A larger domain is sampled.")] = 500_000,
    api: Annotated[str | None, Option(help="The address of a mirror of the OPUS API.")] = None,
) -> None:
    """Download the five domains from OPUS, and split them."""
    from adaptmt.cli.data import fetch
    from adaptmt.data.formats.unit import Sides

    fetch(Sides(src, tgt), out, domain or [], max_pairs, api)
