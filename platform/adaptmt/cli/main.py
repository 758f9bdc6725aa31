"""The command line. Commands import their work late, so that `--help` is quick."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from adaptmt.cli import data_commands, datastore_commands
from adaptmt.cli.console import show_warnings
from adaptmt.cli.options import (
    SYSTEM_HELP,
    BeamOption,
    DeviceOption,
    EncodingOption,
    GlossaryOption,
    JobArgument,
    JobOption,
    LengthPenaltyOption,
    MethodOption,
    OrderOption,
    OutputArgument,
    OverridesArgument,
    OwnSrcOption,
    OwnTgtOption,
    PrecisionOption,
    PromptOption,
    RunSeedOption,
    StageOption,
    StoresOption,
    on_disk,
    setting,
)
from adaptmt.errors import AdaptmtError
from adaptmt.storage.location import locate
from adaptmt.storage.node_cache import shown

app = typer.Typer(
    help="Teach a Hugging Face translation model new domains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(datastore_commands.app, name="datastore", no_args_is_help=True)
app.add_typer(data_commands.app, name="data", no_args_is_help=True)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"adaptmt {version('adaptmt')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def demo(overrides: OverridesArgument = None) -> None:
    """Try both methods on the bundled sample."""
    from adaptmt.cli.run import run
    from adaptmt.cli.starters import starters

    run(starters() / "jobs/demo.yaml", overrides or [], dry_run=False)


@app.command()
def init(
    folder: Annotated[Path, Argument(callback=on_disk)] = Path(),
    sample: Annotated[bool, Option("--sample", help="Also copy the bundled sample.")] = False,
) -> None:
    """Copy the starter files into FOLDER/jobs and FOLDER/tune_spaces, replacing none."""
    from adaptmt.cli.starters import init

    init(folder, sample)


@app.command()
def run(
    job: JobArgument,
    overrides: OverridesArgument = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the steps and their space, and run none.")
    ] = False,
) -> None:
    """Run a job, or continue it."""
    from adaptmt.cli.run import run

    run(job, overrides or [], dry_run)


@app.command()
def sweep(
    job: JobArgument,
    space: Annotated[Path, Option(metavar="SPACE.yaml", help="Such as those in tune_spaces/.")],
    overrides: OverridesArgument = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the trials and their space, and run none.")
    ] = False,
) -> None:
    """Search for a job's best settings on dev, and write them to best.yaml."""
    from adaptmt.cli.sweep import sweep

    sweep(job, space, overrides or [], dry_run)


@app.command()
def translate(
    model: Annotated[str, Option(help=SYSTEM_HELP)],
    src: OwnSrcOption = None,
    tgt: OwnTgtOption = None,
    datastore: StoresOption = None,
    glossary: GlossaryOption = None,
    prompt: PromptOption = None,
    source: Annotated[
        Path | None, Option("-i", "--input", help="Standard input by default.", callback=on_disk)
    ] = None,
    target: Annotated[
        Path | None, Option("-o", "--output", help="Standard output by default.", callback=on_disk)
    ] = None,
    review: Annotated[
        Path | None,
        Option(help="A .csv, .tsv or .xlsx file for the segments to check.", callback=on_disk),
    ] = None,
    encoding: EncodingOption = None,
    explain: Annotated[
        bool,
        Option("--explain", help="Write JSON Lines, with each output's flags and stored pairs."),
    ] = False,
    beam: BeamOption = None,
    length_penalty: LengthPenaltyOption = None,
    max_length_ratio: Annotated[
        float | None, setting("Output tokens for each source token. Below 3, a hard limit.", "3")
    ] = None,
    sample: Annotated[bool, setting("Sample instead of searching.", None, "--sample")] = False,
    temperature: Annotated[float | None, setting("For --sample.", "1")] = None,
    seed: Annotated[int | None, setting("For --sample.", "0")] = None,
    precision: PrecisionOption = None,
    prune: Annotated[
        float | None,
        setting("Drop beams this far behind; 0 drops none.", "1.5 with auto precision"),
    ] = None,
    job: JobOption = None,
    method: MethodOption = None,
    order: OrderOption = None,
    stage: StageOption = None,
    run_seed: RunSeedOption = None,
) -> None:
    """Translate a document, such as PO, XLIFF or DOCX, or else plain text, a line for a line."""
    from adaptmt.cli.translate import translate
    from adaptmt.serving.choosing import Choice, chosen_package

    choice = Choice(method, order, stage, run_seed, job)
    package = chosen_package(
        model,
        src,
        tgt,
        datastore or [],
        glossary,
        prompt,
        choice,
        beam=beam,
        length_penalty=length_penalty,
        max_length_ratio=max_length_ratio,
        sample=sample or None,
        temperature=temperature,
        seed=seed,
        precision=precision,
        prune=prune,
    )
    translate(package, source, target, review, encoding, explain)


@app.command()
def serve(
    model: Annotated[str, Option(help=SYSTEM_HELP)],
    src: OwnSrcOption = None,
    tgt: OwnTgtOption = None,
    datastore: StoresOption = None,
    glossary: GlossaryOption = None,
    prompt: PromptOption = None,
    host: Annotated[
        str, Option(help="Any address but loopback needs a key in ADAPTMT_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 5000,
    replicas: Annotated[
        int | None, Option(min=1, help="By default one for each GPU, or for each core.")
    ] = None,
    device: DeviceOption = "auto",
    beam: BeamOption = None,
    length_penalty: LengthPenaltyOption = None,
    precision: PrecisionOption = None,
    job: JobOption = None,
    method: MethodOption = None,
    order: OrderOption = None,
    stage: StageOption = None,
    run_seed: RunSeedOption = None,
) -> None:
    """Serve the LibreTranslate API, and take post-edits."""
    from adaptmt.cli.serve import serve
    from adaptmt.runs.job import Resources
    from adaptmt.serving.choosing import Choice, chosen_package

    choice = Choice(method, order, stage, run_seed, job)
    package = chosen_package(
        model,
        src,
        tgt,
        datastore or [],
        glossary,
        prompt,
        choice,
        beam=beam,
        length_penalty=length_penalty,
        precision=precision,
    )
    serve(package, host, port, Resources(replicas, device))


@app.command()
def export(
    model: Annotated[str, Argument(metavar="RUN_OR_MODEL", help=SYSTEM_HELP)],
    out: Annotated[Path, Option(help="A new folder.")],
    mlflow: Annotated[
        bool, Option("--mlflow", help="Write a model for `mlflow models serve`.")
    ] = False,
    register: Annotated[
        str | None, Option(metavar="NAME", help="The same, and add it to MLflow's registry.")
    ] = None,
    adapter: Annotated[
        bool, Option("--adapter", help="Write only the LoRA adapter, as PEFT loads it.")
    ] = False,
    src: OwnSrcOption = None,
    tgt: OwnTgtOption = None,
    datastore: StoresOption = None,
    glossary: GlossaryOption = None,
    prompt: PromptOption = None,
    beam: BeamOption = None,
    length_penalty: LengthPenaltyOption = None,
    precision: PrecisionOption = None,
    job: JobOption = None,
    method: MethodOption = None,
    order: OrderOption = None,
    stage: StageOption = None,
    run_seed: RunSeedOption = None,
) -> None:
    """Write a stage as a Hugging Face folder, or with its datastores as an MLflow model."""
    from adaptmt.cli.export import export, print_exported
    from adaptmt.serving.choosing import Choice, chosen_package

    choice = Choice(method, order, stage, run_seed, job)
    package = chosen_package(
        model,
        src,
        tgt,
        datastore or [],
        glossary,
        prompt,
        choice,
        beam=beam,
        length_penalty=length_penalty,
        precision=precision,
    )
    source = locate(model)
    print_exported(package, source, out, export(package, source, out, mlflow, register, adapter))


@app.command()
def doctor(
    job: Annotated[Path | None, Argument(metavar="[JOB.yaml]")] = None,
    overrides: OverridesArgument = None,
    model: Annotated[str | None, Option(help="A system to serve, in place of a job.")] = None,
    src: OwnSrcOption = None,
    tgt: OwnTgtOption = None,
) -> None:
    """Check what a job or a server will need, on every node."""
    from adaptmt.cli.doctor import doctor

    doctor(job, overrides or [], model, src, tgt)


@app.command()
def score(
    hypotheses: Annotated[
        list[Path], Argument(help="Translations, a segment a line. The first is the baseline.")
    ],
    ref: Annotated[list[Path], Option(help="A reference. Repeat it for several.")],
    tgt: Annotated[str | None, Option(help="Their language, if it has no spaces.")] = None,
    metric: Annotated[
        list[str] | None, Option(help="bleu, chrf, chrf++ or ter. By default the first two.")
    ] = None,
    encoding: EncodingOption = None,
    as_json: Annotated[bool, Option("--json", help="Write JSON Lines.")] = False,
) -> None:
    """Score any translations against references, and test their differences."""
    from adaptmt.cli.score import score_files
    from adaptmt.evaluation.scores import USUAL

    files = [[locate(each).fetch() for each in paths] for paths in (hypotheses, ref)]
    score_files(
        files[0], files[1], tgt, [each.lower() for each in metric or USUAL], encoding, as_json
    )


@app.command()
def report(
    outputs: Annotated[
        list[Path], Argument(metavar="OUTPUT...", help="Several are compared with the first.")
    ],
    job: Annotated[str | None, Option(help="Only this job, as `adaptmt list` names it.")] = None,
) -> None:
    """Write OUTPUT/report.html, and its tables as CSV, Markdown and LaTeX. Or compare outputs."""
    from adaptmt.cli.report import compare, report

    first, *others = map(locate, outputs)
    for each in others:
        compare(first, each, job)
    if not others:
        report(first, job)


@app.command("list")
def list_(output: OutputArgument) -> None:
    """List an output's jobs and systems, and what each job ran with."""
    from adaptmt.cli.listing import list_output

    list_output(locate(output))


@app.command()
def ui(output: OutputArgument, port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Serve MLflow on loopback, and print a link to a ready-made view."""
    from adaptmt.tracking.dashboard import show

    show(locate(output), port)


@app.command()
def prune(
    output: OutputArgument,
    latest: Annotated[
        bool, Option("--latest", help="Keep only what the job that finished last needs.")
    ] = False,
    delete: Annotated[bool, Option("--delete", help="Without it, nothing is deleted.")] = False,
) -> None:
    """List what no job of an output needs, or delete it."""
    from adaptmt.cli.prune import prune

    prune(locate(output), latest, delete)


def main() -> None:
    # Imports make a million lasting objects, and looking for garbage among them takes a second.
    gc.set_threshold(100_000)
    show_warnings()
    # `ray job stop` sends this. An exception lets drafts be removed and workers be stopped.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    succeeded = False

    @atexit.register  # before any library's handler, and so run after them
    def skip_teardown() -> None:
        """Python would spend more than another second on freeing those objects one by one."""
        if succeeded:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(0)

    try:
        app(prog_name="adaptmt")
    except SystemExit as end:
        succeeded = not end.code
        raise
    except (AdaptmtError, OSError) as error:
        sys.exit(f"error: {shown(error)}")
