"""What every reader is asked, and what it answers."""

from collections.abc import Iterable
from typing import NamedTuple

from adaptmt.data.locales import closest
from adaptmt.errors import AdaptmtError, require

# Why a unit is no pair. Each reads on from "3 pairs".
EMPTY = "with an empty side"
UNFINISHED = "marked as unfinished"
UNTRANSLATABLE = "marked as not to be translated"
OTHER_LANGUAGES = "in other languages"
NO_HEADER = "under no header"
MALFORMED = "that cannot be read"  # a reader gives the place and the cause as such a unit's source


class Unit(NamedTuple):
    line: int  # or the row, where there are no lines
    src: str
    tgt: str
    flaw: str | None = None


class Sides(NamedTuple):
    src: str
    tgt: str
    by_name: bool = False  # where a file is read in several directions, "source" says nothing
    drafts: bool = False  # whether unfinished translations count as pairs

    def is_reverse_of(self, source: str | None, target: str | None, place: str) -> bool | None:
        """Compare the languages that a file may state. The answer is None if they are others."""

        def fits(code: str, label: str | None) -> bool:
            return not label or bool(closest(code, [label]))

        if not source and not target:
            self.allow_unnamed(place)
        if fits(self.src, source) and fits(self.tgt, target):
            return False
        return True if fits(self.tgt, source) and fits(self.src, target) else None

    def allow_unnamed(self, place: str) -> None:
        require(
            not self.by_name,
            f"{place}: does not say which side is {self.src} and which is {self.tgt}, and the job "
            "has several directions.",
        )


def only_label(code: str, labels: Iterable[str], place: str) -> str | None:
    found = closest(code, labels)
    if len(found) > 1:
        listed = " or ".join(sorted(found))
        raise AdaptmtError(f"{place}: {code} could be {listed}. Name one of them as the language.")
    return found[0] if found else None


def lacking(name: str, sides: Sides, present: Iterable[str]) -> AdaptmtError:
    listed = ", ".join(list(dict.fromkeys(filter(None, present)))[:20]) or "nothing"
    return AdaptmtError(f"{name}: has no pairs of {sides.src} and {sides.tgt}. It has: {listed}.")
