"""Plain text: one file, or two in which line N of one translates line N of the other."""

from collections.abc import Iterator
from itertools import zip_longest

from adaptmt.data.formats.unit import Unit
from adaptmt.data.lines import lines_of
from adaptmt.data.normalising import normalised
from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError


def segments(file: UserFile) -> Iterator[str]:
    return map(normalised, lines_of(file))


def read(sources: UserFile, targets: UserFile) -> Iterator[Unit]:
    pairs = zip_longest(
        segments(sources), (normalised(x, is_target=True) for x in lines_of(targets))
    )
    for number, (source, target) in enumerate(pairs, 1):
        # Blank lines at the end of one file shift nothing, so they are no mismatch.
        if None in (source, target) and (source or target):
            counts = [sum(1 for _ in lines_of(each)) for each in (sources, targets)]
            raise AdaptmtError(
                f"{sources} has {counts[0]} lines but {targets} has {counts[1]}. "
                "Line N of one must translate line N of the other."
            )
        yield Unit(number, source or "", target or "")
