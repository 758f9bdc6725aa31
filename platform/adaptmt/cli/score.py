"""`adaptmt score`."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import is_normalized, normalize

from adaptmt.cli.console import print_table
from adaptmt.data.lines import lines_of
from adaptmt.data.user_file import UserFile
from adaptmt.errors import require
from adaptmt.evaluation.bootstrap import Bootstrap, p_value
from adaptmt.evaluation.scores import BY_REFERENCE, score, signature_key, tokenizer_for

UNSPACED = 25  # characters for each space, above which a reference's script must be named

log = logging.getLogger(__name__)


def score_files(
    systems: Sequence[Path],
    references: Sequence[Path],
    tgt: str | None,
    metrics: Sequence[str],
    encoding: str | None,
    as_json: bool,
) -> None:
    """Each system after the first is tested against the first."""
    for each in metrics:
        require(each in BY_REFERENCE, f"--metric {each} is none of {', '.join(BY_REFERENCE)}.")
    texts = {path: [*lines_of(UserFile(path, encoding))] for path in (*references, *systems)}
    _require_aligned(texts)
    texts = _composed_alike(texts)
    first, *more = (texts[each] for each in references)
    require(
        bool(tgt) or not _is_unspaced(first),
        f"{references[0]} has few spaces between its words. Name its language with --tgt.",
    )
    rows = [{"system": str(x)} | score(texts[x], first, tgt, metrics, more) for x in systems]
    for name in metrics if systems[1:] else ():
        test = Bootstrap(first, tokenizer_for(tgt), name, more)
        baseline, *others = (test.resampled(texts[each]) for each in systems)
        for row, found in zip(rows, [None, *(p_value(x, baseline) for x in others)], strict=True):
            row[f"{name}_p_value"] = found
    if as_json:
        print(*(json.dumps(row, ensure_ascii=False) for row in rows), sep="\n")
    else:
        _print(rows, metrics, len(first))


def _require_aligned(texts: dict[Path, list[str]]) -> None:
    (reference, wanted), *others = texts.items()
    require(any(wanted), f"{reference} is empty.")
    for path, lines in others:
        counts = f"{path} has {len(lines):,} lines, and {reference} has {len(wanted):,}."
        filled = [sum(bool(line.strip()) for line in each) for each in (lines, wanted)]
        cause = "A segment is missing, or has a line break in it."
        if filled[0] == filled[1]:
            cause = "They differ in their empty lines."
        require(len(lines) == len(wanted), f"{counts} {cause}")


def _composed_alike(texts: dict[Path, list[str]]) -> dict[Path, list[str]]:
    """A file whose accents are all decomposed, as macOS may save it, would match no such word."""
    whole = {path: "".join(lines) for path, lines in texts.items()}
    decomposed = [k for k, x in whole.items() if is_normalized("NFD", x) > is_normalized("NFC", x)]
    if len(decomposed) == len(texts):
        return texts
    for path in decomposed:
        log.warning("%s has decomposed accents, which are composed for scoring.", path)
    return texts | {path: [normalize("NFC", each) for each in texts[path]] for path in decomposed}


def _is_unspaced(lines: Sequence[str]) -> bool:
    text = "".join(lines)
    return not text.isascii() and len(text) > UNSPACED * (text.count(" ") + 1)


def _print(rows: Sequence[dict[str, Any]], metrics: Sequence[str], lines: int) -> None:
    def cell(row: dict[str, Any], name: str) -> str:
        found = row.get(f"{name}_p_value")
        return f"{row[name]:.1f}" + (f" (p = {found:.3f})" if found else "")

    title = f"{lines:,} lines" + f", with p against {rows[0]['system']}" * (len(rows) > 1)
    cells = ([row["system"], *(cell(row, name) for name in metrics)] for row in rows)
    print_table(title, ["system"], [BY_REFERENCE[name] for name in metrics], cells)
    for name in metrics:
        print(f"{BY_REFERENCE[name]}: {rows[0][signature_key(name)]}")
