"""Keeping a spreadsheet from running a cell of text as a formula."""

import re

_FORMULA = re.compile(r"""[ "]*[=+\-@\t\r]""")
_GUARDED = re.compile(r"'[=+\-@][^']*")


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(source: str, target: str) -> tuple[str, str]:
    """Take off the apostrophes that `as_text` adds, if both sides begin with such a sign."""
    if not (_GUARDED.fullmatch(target) and _FORMULA.match(source.removeprefix("'"))):
        return source, target
    return source.removeprefix("'"), target[1:]
