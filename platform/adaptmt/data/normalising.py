"""A segment's one spelling, whatever file it came from."""

import re
import unicodedata

from adaptmt.data.text import Pair

_SPACES = re.compile(r"\s{2,}|[^\S\u00a0\u2007\u202f]")  # all but a lone no-break space
# A terminal's colour codes, and the control characters that are no spaces.
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x01-\x08\x0e-\x1b\x7f]")


def normalised(segment: str, is_target: bool = False) -> str:
    """A target keeps its no-break spaces, since an exact match is given to the letter."""
    segment = unicodedata.normalize("NFC", segment)
    if segment.isprintable() and "  " not in segment:  # so its only white space is single spaces
        return segment.strip()
    # Files that were joined end to end have byte-order marks inside.
    segment = segment.replace("\ufeff", "")
    return _SPACES.sub(" ", segment).strip() if is_target else " ".join(segment.split())


def without_controls(segment: str) -> str:
    return segment if segment.isprintable() else _CONTROLS.sub("", segment)


def with_plain_spaces(segment: str) -> str:
    return segment if segment.isascii() else " ".join(segment.split())


def plain_pair(pair: Pair) -> Pair:
    return pair[0], with_plain_spaces(pair[1])
