"""From a file's ending to its reader, and from what that yields to clean units."""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name

from adaptmt.data.compressed import is_compressed
from adaptmt.data.formats import aligned
from adaptmt.data.formats.unit import EMPTY, Sides, Unit
from adaptmt.data.lines import MAX_LINE_CHARACTERS, require_short
from adaptmt.data.locales import is_language
from adaptmt.data.normalising import normalised
from adaptmt.data.user_file import UserFile

# By name, so that a format's library is imported only when a file needs it.
READERS = {
    "tsv": "delimited:read_tsv",
    "csv": "delimited:read_csv",
    "xlsx": "xlsx:read",
    "jsonl": "records:read_json_lines",
    "ndjson": "records:read_json_lines",
    "parquet": "records:read_parquet",
    "tmx": "tmx:read",
    **dict.fromkeys(["xlf", "xliff", "sdlxliff", "mqxliff", "mxliff"], "xliff:read"),
    "po": "po:read",
}
GLOSSARY_READERS = READERS | {"tbx": "tbx:read"}
TEXT = "txt"

Files = tuple[UserFile, ...]  # one that holds both languages, or two that are line-aligned


def stem_and_ending(path: Path) -> tuple[str, str]:
    """`train.en.gz` and `train.en.txt` are `train` and `en`."""
    path = path.with_suffix("") if is_compressed(path) else path
    if path.suffix.lower() == f".{TEXT}" and is_language(Path(path.stem).suffix[1:]):
        path = path.with_suffix("")
    return path.stem, path.suffix.removeprefix(".")


def holds_pairs(path: Path) -> bool:
    return stem_and_ending(path)[1].lower() in READERS


def units_of(files: Files, sides: Sides) -> Iterator[Unit]:
    """Yield a file's units, normalised, and without those that hold nothing."""
    for line, source, target, flaw in aligned.read(*files) if files[1:] else _read(files[0], sides):
        if source and target:
            yield Unit(line, source, target, flaw)
        elif source or target or flaw:
            yield Unit(line, source, target, flaw or EMPTY)


def _read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    reader = resolve_name(
        f"{__package__}.{GLOSSARY_READERS[stem_and_ending(file.path)[1].lower()]}"
    )
    for line, source, target, flaw in reader(file, sides):
        if len(source) + len(target) > MAX_LINE_CHARACTERS:
            require_short(max(source, target, key=len), f"{file}, line {line}")
        yield Unit(line, normalised(source), normalised(target, is_target=True), flaw)
