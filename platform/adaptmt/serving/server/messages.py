"""What the gateway and a replica send each other."""

from collections.abc import Sequence
from typing import NamedTuple


class Work(NamedTuple):
    lines: Sequence[str]
    is_short: bool  # the whole request is
    is_alone: bool  # the server has no other request, so this one may use idle cores
    with_matches: bool


class Translated(NamedTuple):
    text: str
    flags: Sequence[tuple[str, str]]  # kinds and reasons
    match: int | None
