"""The command line. Commands import their work late, so that `--help` is quick."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from adaptmt.commands.console import show_warnings
from adaptmt.errors import AdaptmtError

app = typer.Typer(
    help="Teach a Hugging Face translation model new domains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
datastore_app = typer.Typer(help="Datastores for nearest-neighbour translation.")
app.add_typer(datastore_app, name="datastore", no_args_is_help=True)

JobArgument = Annotated[Path, Argument(metavar="JOB.yaml")]
OverridesArgument = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as train.steps=100.")
]
OutputArgument = Annotated[Path, Argument(help="The output folder of a job or a sweep.")]
ModelOption = Annotated[str, Option(help="A Hugging Face hub name, or a folder.")]
SrcOption = Annotated[str, Option(help="The source language, such as en.")]
TgtOption = Annotated[str, Option(help="The target language, such as de.")]
StoreArgument = Annotated[Path, Argument(metavar="DATASTORE")]
OutOption = Annotated[Path, Option(help="A new folder for the datastore.")]
PairsOption = Annotated[
    Path | None, Option(help="The pairs in NAME.SRC and NAME.TGT. Give NAME, or either file.")
]


@app.command()
def run(
    job: JobArgument,
    overrides: OverridesArgument = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the steps, and run none.")] = False,
) -> None:
    """Run a job, or continue it."""
    from adaptmt.commands.run import run

    run(job, overrides or [], dry_run)


@app.command()
def sweep(
    job: JobArgument,
    space: Annotated[Path, Option(metavar="SPACE.yaml", help="Such as those in tune_spaces/.")],
    overrides: OverridesArgument = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count the trials, and run none.")] = False,
) -> None:
    """Search for a job's best settings on dev, and write them to best.yaml."""
    from adaptmt.commands.sweep import sweep

    sweep(job, space, overrides or [], dry_run)


@app.command()
def translate(
    model: ModelOption,
    src: SrcOption,
    tgt: TgtOption,
    datastore: Annotated[
        list[Path] | None, Option(help="A datastore to retrieve from. Repeat it for several.")
    ] = None,
    source: Annotated[
        Path | None, Option("-i", "--input", help="Standard input by default.")
    ] = None,
    target: Annotated[
        Path | None, Option("-o", "--output", help="Standard output by default.")
    ] = None,
    beam: Annotated[int, Option(help="1 is greedy.")] = 4,
    length_penalty: Annotated[float, Option(help="Higher favours longer output.")] = 1.0,
    max_length_ratio: Annotated[float, Option(help="Output tokens for each source token.")] = 3.0,
    sample: Annotated[bool, Option("--sample", help="Sample instead of searching.")] = False,
    temperature: Annotated[float, Option(help="For --sample.")] = 1.0,
    seed: Annotated[int, Option(help="For --sample.")] = 0,
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "int8"],
        Option(help="auto is the fastest that the hardware has, and prunes the beam."),
    ] = "auto",
    prune: Annotated[
        float | None,
        Option(help="Drop beams this far behind: 1.5 with auto precision, else 0 for none."),
    ] = None,
    explain: Annotated[
        bool,
        Option("--explain", help="Write JSON Lines, with the stored pairs behind each output."),
    ] = False,
) -> None:
    """Translate text, a line for a line."""
    from adaptmt.commands.translate import translate
    from adaptmt.decoding.settings import DecodeSettings

    settings = DecodeSettings(
        beam, length_penalty, max_length_ratio, sample, temperature, precision, prune=prune
    )
    translate(model, src, tgt, datastore or [], source, target, settings, seed, explain)


@datastore_app.command()
def build(
    model: ModelOption,
    src: SrcOption,
    tgt: TgtOption,
    data: Annotated[
        Path,
        Option(
            help="A folder with train.SRC and train.TGT, or with unlabelled.TGT, and at best "
            "dev.*. Or a datastore, to rebuild it for this model."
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
) -> None:
    """Build a datastore from parallel or monolingual text, and fit its gate."""
    from adaptmt.commands.build import build
    from adaptmt.corpus.domain import Domain
    from adaptmt.experiments.job import Resources
    from adaptmt.experiments.knn_settings import KnnSettings

    knn = KnnSettings(gate, k, rounds=rounds, beam=1, data="all")
    build(model, reverse_model, Domain(data, src, tgt), out, knn, Resources(workers))


@datastore_app.command()
def add(
    store: StoreArgument,
    source: Annotated[str | None, Option(help="A source sentence.")] = None,
    target: Annotated[str | None, Option(help="Its translation.")] = None,
    data: PairsOption = None,
    model: Annotated[str | None, Option(help="Where the store's model is, if it moved.")] = None,
) -> None:
    """Add approved translations, such as post-edits."""
    from adaptmt.commands.datastore import add

    add(store, source, target, data, model)


@datastore_app.command()
def remove(
    store: StoreArgument,
    source: Annotated[str | None, Option(help="The pairs with this source sentence.")] = None,
    target: Annotated[str | None, Option(help="The pairs with this translation.")] = None,
    data: PairsOption = None,
    origin: Annotated[
        Path | None, Option(help="All that came from this file, which need not exist any more.")
    ] = None,
) -> None:
    """Remove pairs, and delete their text from the disk."""
    from adaptmt.commands.datastore import remove

    remove(store, source, target, data, origin)


@datastore_app.command()
def info(store: StoreArgument) -> None:
    """Show a datastore's model, index and origins."""
    from adaptmt.commands.datastore import info

    info(store)


@datastore_app.command()
def copy(store: StoreArgument, out: OutOption) -> None:
    """Copy a datastore out of a run, to move or edit it."""
    from adaptmt.commands.datastore import copy

    copy(store, out)


@app.command()
def report(output: OutputArgument) -> None:
    """Write OUTPUT/report.html, and its tables as CSV, Markdown and LaTeX."""
    from adaptmt.commands.report import report

    report(output)


@app.command()
def ui(output: OutputArgument, port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow on loopback, and print a link to a ready-made view."""
    from adaptmt.tracking.dashboard import show

    show(output, port)


def main() -> None:
    # Imports make a million lasting objects, and looking for garbage among them takes a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    show_warnings()
    try:
        app(prog_name="adaptmt")
    except (AdaptmtError, OSError) as error:
        sys.exit(f"error: {error}")
