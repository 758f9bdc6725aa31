"""From a file's ending to its reader, and from what that yields to clean units."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from pkgutil import resolve_name

from adaptmt.data.compressed import is_compressed
from adaptmt.data.formats import aligned
from adaptmt.data.formats.unit import EMPTY, MALFORMED, UNFINISHED, Sides, Unit
from adaptmt.data.lines import MAX_LINE_CHARACTERS, require_short
from adaptmt.data.locales import is_language
from adaptmt.data.normalising import normalised, without_controls
from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require

XLIFF = "xlf", "xliff", "sdlxliff", "mqxliff", "mxliff"
# By name, so that a format's library is imported only when a file needs it.
READERS = {
    "tsv": "delimited:read_tsv",
    "csv": "delimited:read_csv",
    "xlsx": "xlsx:read",
    "jsonl": "records:read_json_lines",
    "ndjson": "records:read_json_lines",
    "parquet": "records:read_parquet",
    "tmx": "tmx:read",
    **dict.fromkeys(XLIFF, "xliff:read"),
    "po": "po:read",
}
GLOSSARY_READERS = READERS | {"tbx": "tbx:read"}
TEXT = "txt"
MOST_MALFORMED = 0.1  # of a file's units
HEAD_UNITS, KEYS = 30, 0.7  # the units that are looked at, and the share that shows keys
_KEY = re.compile(r"\w\w+(?:[._]\w+)+|[a-z]+(?:[A-Z][a-z\d]+)+|\d+", re.ASCII)

log = logging.getLogger(__name__)

Files = tuple[UserFile, ...]  # one that holds both languages, or two that are line-aligned


def stem_and_ending(path: Path) -> tuple[str, str]:
    """`train.en.gz` and `train.en.txt` are `train` and `en`."""
    path = path.with_suffix("") if is_compressed(path) else path
    if path.suffix.lower() == f".{TEXT}" and is_language(Path(path.stem).suffix[1:]):
        path = path.with_suffix("")
    return path.stem, path.suffix.removeprefix(".")


def holds_pairs(path: Path) -> bool:
    return stem_and_ending(path)[1].lower() in READERS


def units_of(files: Files, sides: Sides, are_terms: bool = False) -> Iterator[Unit]:
    """Yield a file's units, normalised, and without those that hold nothing."""
    units = aligned.read(*files) if files[1:] else _read(files[0], sides, are_terms)
    for line, source, target, flaw in units:
        if source and target:
            yield Unit(line, source, target, flaw)
        elif source or target or flaw:
            yield Unit(line, source, target, flaw or EMPTY)


def _read(file: UserFile, sides: Sides, are_terms: bool) -> Iterator[Unit]:
    reader = resolve_name(
        f"{__package__}.{GLOSSARY_READERS[stem_and_ending(file.path)[1].lower()]}"
    )
    units, count, faults = reader(file, sides), 0, list[str]()
    # A term may well look like an identifier.
    _require_text(head := list(islice(units, 0 if are_terms else HEAD_UNITS)), file)
    for count, (line, source, target, flaw) in enumerate(chain(head, units), 1):  # noqa: B007
        if flaw == MALFORMED:
            faults.append(source if not faults else "")
            source = ""
        elif len(source) + len(target) > MAX_LINE_CHARACTERS:
            require_short(max(source, target, key=len), f"{file}, line {line}")
        flaw = None if flaw == UNFINISHED and sides.drafts else flaw
        source, target = without_controls(source), without_controls(target)
        yield Unit(line, normalised(source), normalised(target, is_target=True), flaw)
    if faults:
        # Many such units show that the whole file is not what it was taken for.
        is_rare = len(faults) <= max(1, MOST_MALFORMED * count) and 2 * len(faults) < count
        require(is_rare, faults[0])
        log.warning(
            "%s It is left out%s.", faults[0], f", with {len(faults) - 1:,} more" * bool(faults[1:])
        )


def _require_text(units: Sequence[Unit], file: UserFile) -> None:
    """An application's file may have keys such as `gate.open` where a source should be."""
    filled = [each for each in units if each.src and each.tgt]
    for side, other in ((1, 2), (2, 1)):
        keys = [x for x in filled if _is_a_key(str(x[side])) and not _is_a_key(str(x[other]))]
        if len(keys) >= max(2, KEYS * len(filled)):
            raise AdaptmtError(
                f"{file}, line {keys[0].line}: one side holds identifiers such as {keys[0][side]}, "
                "which are no text. Pairs need the text in both languages."
            )


def _is_a_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text.strip()))
