"""`adaptmt data check` and `adaptmt data fetch`."""

import logging
import sys
from collections.abc import Sequence
from json.encoder import encode_basestring as quoted
from pathlib import Path

from adaptmt.cli.console import print_table
from adaptmt.data import checking
from adaptmt.data.checking import Check, Part, TooLong
from adaptmt.data.cleaning import COPIED
from adaptmt.data.domain_files import DomainFiles
from adaptmt.data.formats.unit import Sides
from adaptmt.data.language_id import SwapCheck
from adaptmt.data.layout import domain_names
from adaptmt.data.remote import fetched_data
from adaptmt.errors import require
from adaptmt.storage.paths import exists, is_dir

log = logging.getLogger(__name__)


def check(path: Path, sides: Sides, encoding: str | None, model: str | None, dump: bool) -> None:
    path = fetched_data(path)
    if dump:
        for files in _domains_at(path, sides, encoding):
            _dump(files)
        return
    too_long = _too_long_for(model, sides) if model else None
    swaps = SwapCheck(sides.src, sides.tgt)
    for files in _domains_at(path, sides, encoding):
        _print_check(files, checking.check(files, swaps, too_long), model)


def fetch(
    sides: Sides, out: Path, domains: Sequence[str], most_pairs: int, api: str | None
) -> None:
    from adaptmt.data import opus

    for name in domains:
        require(name in opus.CORPORA, f"no domain {name!r}. There are: {', '.join(opus.CORPORA)}.")
    found = 0
    for name in domains or opus.CORPORA:
        folder, corpus = out / name, opus.CORPORA[name]
        if exists(folder):
            is_ours = DomainFiles(folder, sides).layout.named.get("train")
            require(
                bool(is_ours and all(is_ours.sides)),
                f"{folder} exists, and has no {sides.src}-{sides.tgt} pairs. Choose another --out.",
            )
            print(f"{folder}: is there already")
        elif url := opus.archive_of(name, sides, api or opus.API):
            print(f"{folder}: getting {url}", flush=True)
            sizes, read = opus.fetch(url, sides, folder, most_pairs)
            listed = ", ".join(f"{size:,} {split}" for split, size in sizes.items())
            print(f"{folder}: {listed}, of the {read:,} pairs of {corpus}")
        else:
            log.warning("%s: OPUS has no %s in %s and %s", name, corpus, sides.src, sides.tgt)
            continue
        found += 1
    require(found > 0, f"OPUS has none of these domains in {sides.src} and {sides.tgt}.")


def _domains_at(path: Path, sides: Sides, encoding: str | None) -> list[DomainFiles]:
    """Return one domain, or each of a folder of domains."""
    own = DomainFiles(path, sides, encoding)
    if not is_dir(path) or own.layout.named:
        return [own]
    if not any(is_dir(each) and not each.name.startswith(".") for each in path.iterdir()):
        return [own]
    inside = [
        DomainFiles(path / name, sides, encoding) for name in domain_names(path, [], sides.src)
    ]
    return [each for each in inside if each.layout.named or each.layout.unsplit] or [own]


def _dump(files: DomainFiles) -> None:
    rows = (f'{{"src": {quoted(x)}, "tgt": {quoted(y)}}}\n' for x, y in files.all_pairs())
    sys.stdout.buffer.writelines(map(str.encode, rows))


def _too_long_for(model: str, sides: Sides) -> TooLong:
    from adaptmt.models.source import ModelSource
    from adaptmt.models.tokenizer import Tokenizer

    tokenizer = Tokenizer(ModelSource.find(model), sides.src, sides.tgt)
    return lambda pairs: sorted(set(range(len(pairs))) - set(tokenizer.encode_pairs(pairs)))


def _print_check(files: DomainFiles, found: Check, model: str | None) -> None:
    parts = found.parts
    rows = [["pairs or lines", *(f"{part.size:,}" for part in parts)]]
    for language in files.sides[:2]:
        lengths = (" / ".join(f"{x:,}" for x in part.lengths.get(language, ())) for part in parts)
        rows.append([f"{language} characters: median / 95% / most", *lengths])
    limit = f"for {model}" if model else f"over {checking.MOST_CHARACTERS:,} characters"
    for reason in dict.fromkeys(reason for part in parts for reason in part.findings):
        label = f"{reason} ({limit})" if reason == checking.OVERLONG else reason
        rows.append([label, *(_count(part, reason) for part in parts)])
    print_table(str(files.location), [""], [part.name for part in parts], rows)

    for part in parts:
        for reason, finding in part.findings.items():
            if finding.count:
                more = " and more" * (finding.count > len(finding.places))
                print(f"{part.name}, {reason}: {', '.join(finding.places)}{more}")
        if part.findings[checking.SWAPPED].count > part.judged / 2:
            print(f"{part.name}: most sides look swapped. Are --src and --tgt the right way round?")
    if found.made:
        print("A job splits it into " + ", ".join(f"{n:,} {x}" for x, n in found.made.items()))
    for (first, second), count in found.overlaps.items():
        print(
            f"Overlap: {count:,} of {first} also in {second}" + ", left out by jobs" * (count > 0)
        )
    if files.layout.unused:
        print(f"Not read: {', '.join(path.name for path in files.layout.unused)}")
    require(any(part.size for part in parts), f"{files.location} holds no pairs.")


def _count(part: Part, reason: str) -> str:
    count = part.findings[reason].count if reason in part.findings else 0
    if reason != checking.SWAPPED or part.judged + part.findings[COPIED].count == part.size:
        return f"{count:,}"
    return f"{count:,} of {part.judged:,} judged" if part.judged else "not judged"
