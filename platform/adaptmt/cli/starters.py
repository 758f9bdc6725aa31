"""The starter job files and search spaces, for `adaptmt init` and `adaptmt demo`."""

from importlib.resources import files
from pathlib import Path

from adaptmt.data.domain import SAMPLE
from adaptmt.storage.files import copy_file
from adaptmt.storage.paths import exists, file_sizes, is_dir

FOLDERS = ("jobs", "tune_spaces")


def starters() -> Path:
    """A wheel has them inside the package, and a checkout at its top."""
    package = Path(str(files("adaptmt")))
    return package / "starters" if is_dir(package / "starters") else package.parents[1]


def init(folder: Path, with_sample: bool = False) -> None:
    originals = [x for name in FOLDERS for x in file_sizes(starters() / name) if x.suffix != ".pyc"]
    copies = {folder / each.relative_to(starters()): each for each in originals}
    if with_sample:
        copies |= {folder / "sample" / x.relative_to(SAMPLE): x for x in file_sizes(SAMPLE)}
    missing = [each for each in copies if not exists(each)]
    for copy in missing:
        copy_file(copies[copy], copy)
    places = " and ".join(str(folder / name) for name in (*FOLDERS, *["sample"] * with_sample))
    kept = len(copies) - len(missing)
    print(
        f"Wrote {len(missing)} files to {places}" + f", and left {kept} as they were" * bool(kept)
    )
