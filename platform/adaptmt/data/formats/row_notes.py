"""What a table's other columns say about a row: its languages, its status and any lock."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from adaptmt.data.formats.status import is_draft
from adaptmt.data.formats.unit import OTHER_LANGUAGES, UNFINISHED, Sides, Unit

YES, NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")
_LANGUAGE = "(?:lang(?:uage)?|locale)(?:code|id)?"
_NAMES = {
    "source language": rf"(?:source|src|original|from){_LANGUAGE}|{_LANGUAGE}(?:source|src)",
    "target language": rf"(?:target|tgt|trg|translation|to){_LANGUAGE}|{_LANGUAGE}(?:target|tgt)",
    "language": _LANGUAGE,
    "status": r"(?:review|translation|segment|target)?(?:status|state)|confirmationlevel",
    "approved": r"(?:is)?(?:approved|reviewed|confirmed)",
    "draft": r"(?:is)?(?:fuzzy|draft|rejected)|needsreview",
    "locked": r"(?:is)?locked|donottranslate",
}


class RowNotes:
    def __init__(self, names: Sequence[str], sides: Sides, code_of: Callable[[str], str]) -> None:
        """`code_of` turns what a cell calls a language into its code."""
        plain = [re.sub(r"[\W_]", "", each.casefold()) for each in names]
        self.columns = {
            kind: column
            for column, name in enumerate(plain)
            for kind, pattern in _NAMES.items()
            if re.fullmatch(pattern, name)
        }
        self._sides, self._code_of = sides._replace(by_name=False), code_of
        self._is_reversed = lru_cache(1000)(self._compare)

    @property
    def names_languages(self) -> bool:
        return "source language" in self.columns or "target language" in self.columns

    def judged(self, unit: Unit, cells: Sequence[object]) -> Unit:
        """Return the unit in our direction, with any flaw that its row shows."""
        said = self._said(cells)
        if (is_reversed := self._direction(said)) is None:
            return unit._replace(flaw=OTHER_LANGUAGES)
        is_unfinished = is_draft(said["status"]) or said["approved"] in NO or said["draft"] in YES
        pair = (unit.tgt, unit.src) if is_reversed else (unit.src, unit.tgt)
        return Unit(unit.line, *pair, UNFINISHED if is_unfinished and all(pair) else None)

    def is_to_be_translated(self, cells: Sequence[object]) -> bool:
        said = self._said(cells)
        is_locked = said["locked"] in YES or re.match("locked|do not translate", said["status"])
        return self._direction(said) is False and not is_locked

    def _said(self, cells: Sequence[object]) -> dict[str, str]:
        filled = ((k, cells[x]) for k, x in self.columns.items() if x < len(cells))
        return dict.fromkeys(_NAMES, "") | {
            kind: str(cell).strip().casefold() for kind, cell in filled if cell is not None
        }

    def _direction(self, said: dict[str, str]) -> bool | None:
        return self._is_reversed(said["source language"], said["target language"], said["language"])

    def _compare(self, *names: str) -> bool | None:
        """A column called only `language` may be about either side."""
        source, target, either = (each and (self._code_of(each) or each) for each in names)
        if self._sides.is_reverse_of(None, either, "") is None:
            return None
        return self._sides.is_reverse_of(source, target, "")
