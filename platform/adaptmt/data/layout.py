"""Which files make up a domain, and each of its splits."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from adaptmt.data.formats.reading import READERS, TEXT, holds_pairs, stem_and_ending
from adaptmt.data.formats.unit import Sides, only_label
from adaptmt.data.locales import is_language
from adaptmt.data.splitting import PARALLEL_SPLITS
from adaptmt.data.user_file import BLOCK_BYTES, UserFile
from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.paths import exists, is_dir, is_file

UNLABELLED = "unlabelled"
SPLITS = (*PARALLEL_SPLITS, UNLABELLED)


class Group(NamedTuple):
    """The files of one stem, with the path of each side. In most formats those are the same."""

    stem: Path
    sides: tuple[Path | None, Path | None]

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(filter(None, self.sides)))


class Layout(NamedTuple):
    named: dict[str, Group]  # by split
    unsplit: list[Group]  # where no file says what is train, dev or test
    unused: list[Path]


def layout_of(location: Path, sides: Sides) -> Layout:
    """`location` is a folder, a file, or what two line-aligned files share of their path."""
    if not is_dir(location):
        group = _beside(location, sides)
        if all(group.sides):
            return Layout({}, [group], [])
        return Layout({UNLABELLED: group} if any(group.sides) else {}, [], [])
    by_stem = _by_stem(_visible(location))
    is_split = any(stem.lower() in PARALLEL_SPLITS for stem in by_stem)
    named, unsplit = {}, []
    for stem, paths in by_stem.items():
        if stem.lower() in SPLITS:
            if any((group := _group(location / stem, paths, sides)).sides):
                named[stem.lower()] = group
        elif not is_split and all((group := _group(location / stem, paths, sides)).sides):
            unsplit.append(group)
    used = {path for group in (*named.values(), *unsplit) for path in group.paths}
    unused = [path for paths in by_stem.values() for path in paths if path not in used]
    return Layout(named, unsplit, unused)


def name_of(location: Path) -> str:
    return stem_and_ending(location)[0] if is_file(location) else location.name


def domain_names(data: Path, needed: Iterable[str], src: str) -> list[str]:
    """Return every domain below `data`, among which the needed ones must be."""
    require(exists(data), f"{data}: no such folder or file, for `data`.")
    present = _names_in(data) if is_dir(data) else [name_of(data)]
    require(bool(present), f"{data} holds no domains, such as medical/train.{src} or law.tmx.")
    for name in needed:
        require(name in present, f"{data} has no domain {name!r}. It has: {', '.join(present)}.")
    return present


def location_of(data: Path, name: str) -> Path:
    """`data` may itself be the one file of a domain."""
    return data if is_file(data) and name_of(data) == name else data / name


def languages_in(location: Path) -> list[str]:
    """Return the endings of a domain's line-aligned files."""
    by_stem = _by_stem(_visible(location if is_dir(location) else location.parent))
    stems = SPLITS if is_dir(location) else [name_of(location)]
    paths = [path for stem in stems for path in by_stem.get(stem, []) if not holds_pairs(path)]
    endings = {stem_and_ending(path)[1] for path in paths}
    return sorted(each for each in endings if each.replace("-", "").replace("_", "").isalnum())


def _names_in(data: Path) -> list[str]:
    entries = _visible(data)
    stems = {
        stem
        for stem, paths in _by_stem(entries).items()
        if stem.lower() not in SPLITS and (any(map(holds_pairs, paths)) or len(_endings(paths)) > 1)
    }
    return sorted(stems | {path.name for path in entries if is_dir(path)})


def _beside(location: Path, sides: Sides) -> Group:
    if is_file(location) and holds_pairs(location):
        return Group(location, (location, location))
    if is_file(location) and stem_and_ending(location)[1].lower() == TEXT:
        with UserFile(location).open() as file:
            head = file.read(BLOCK_BYTES)
        is_table = head.count(b"\t") > head.count(b"\n") / 2
        require(not is_table, f"{location}: has columns between tabs. Rename it to end in .tsv.")
        return Group(location, (location, None))
    stem = name_of(location)
    siblings = _by_stem(_visible(location.parent)).get(stem, []) if is_dir(location.parent) else []
    if is_file(location):
        ending = stem_and_ending(location)[1]
        others = [x for x in siblings if not holds_pairs(x) and stem_and_ending(x)[1] != ending]
        siblings = [location, *others]
    group = _group(location.parent / stem, siblings, sides)
    if is_file(location) and location not in group.sides:
        raise AdaptmtError(
            f"{location}: its ending tells no format. Text with a segment a line ends in "
            f".{sides.src} or .{sides.tgt}, and pairs in one of: {', '.join(READERS)}."
        )
    return group


def _group(stem: Path, paths: list[Path], sides: Sides) -> Group:
    # Sorted, a file comes before its compressed copies.
    texts = {stem_and_ending(x)[1]: x for x in sorted(paths, reverse=True) if not holds_pairs(x)}
    source, target = (texts.get(only_label(code, texts, str(stem)) or "?") for code in sides[:2])
    bilingual = {stem_and_ending(x)[1]: x for x in sorted(paths, reverse=True) if holds_pairs(x)}
    if (source and target and source != target) or not bilingual:
        return Group(stem, (source, None if target == source else target))
    names = " and ".join(sorted(each.name for each in bilingual.values()))
    require(len(bilingual) == 1, f"{stem.parent} has both {names}. Keep one of them.")
    (path,) = bilingual.values()
    return Group(stem, (path, path))


def _visible(folder: Path) -> list[Path]:
    """List a folder without its hidden files and the locks of open workbooks."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))


def _by_stem(paths: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in paths:
        if not is_dir(path):
            found[stem_and_ending(path)[0]].append(path)
    return found


def _endings(paths: Iterable[Path]) -> set[str]:
    return set(filter(is_language, (stem_and_ending(path)[1] for path in paths)))
