"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from adaptmt.storage.location import local_only

SYSTEM_HELP = "A Hugging Face hub name or folder, an export, or the output of a job."


def setting(text: str, default: str | None, *names: str) -> Any:
    """An export or an output has its own values, which come before the default."""
    return Option(*names, help=text, show_default=default or False, rich_help_panel="Decoding")


def on_disk(path: Path | None) -> Path | None:
    """Refuse a URI, which would quietly become a folder named `s3:`."""
    return path and local_only(path)


def _choosing(text: str) -> Any:
    return Option(help=text, rich_help_panel="Which system of an output, if it has several")


JobArgument = Annotated[Path, Argument(metavar="JOB.yaml")]
OverridesArgument = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as train.steps=100.")
]
OutputArgument = Annotated[Path, Argument(help="The output of a job or a sweep.")]
ModelOption = Annotated[str, Option(help="A Hugging Face hub name, NAME@REVISION, or a folder.")]
SrcOption = Annotated[str, Option(help="The source language, such as en.")]
TgtOption = Annotated[str, Option(help="The target language, such as de.")]
StoreArgument = Annotated[Path, Argument(metavar="DATASTORE")]
OwnStoreArgument = Annotated[Path, Argument(metavar="DATASTORE", callback=on_disk)]
OutOption = Annotated[Path, Option(help="A new folder for the datastore.", callback=on_disk)]
PairsOption = Annotated[
    Path | None, Option(help="A file of pairs, such as a TMX, or one of two line-aligned files.")
]
EncodingOption = Annotated[
    str | None, Option(help="Of text that is not UTF-8 and has no byte-order mark, such as cp1252.")
]
DraftsOption = Annotated[
    bool, Option("--drafts", help="Also take translations that are marked as unfinished.")
]
OwnSrcOption = Annotated[str | None, Option(help="Such as en. An export or an output has its own.")]
OwnTgtOption = Annotated[str | None, Option(help="Such as de.")]
StoresOption = Annotated[
    list[Path] | None, Option(help="A datastore to retrieve from. Repeat it for several.")
]
GlossaryOption = Annotated[
    Path | None, Option(help="Terms to use: TBX, or a table with a column for each language.")
]
PromptOption = Annotated[
    str | None, Option(help="For a decoder-only model: text with {source}, {src} and {tgt}.")
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "gpu"], Option(help="auto takes GPUs if the cluster has any.")
]
BeamOption = Annotated[int | None, setting("1 is greedy.", "4")]
LengthPenaltyOption = Annotated[float | None, setting("Higher favours longer output.", "1")]
PrecisionOption = Annotated[
    Literal["auto", "fp32", "bf16", "int8"] | None,
    setting("auto is the fastest that the hardware has, and prunes the beam.", "auto"),
]
JobOption = Annotated[str | None, _choosing("As `adaptmt list` names it. By default the newest.")]
MethodOption = Annotated[str | None, _choosing("A method or a variant.")]
OrderOption = Annotated[str | None, _choosing("Such as it,law. Or one domain, for its datastore.")]
StageOption = Annotated[int | None, _choosing("By default the last, or the best round.")]
RunSeedOption = Annotated[int | None, _choosing("One of the job's seeds.")]
