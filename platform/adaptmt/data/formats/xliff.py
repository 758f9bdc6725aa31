"""XLIFF 1.2 and 2."""

from collections.abc import Iterator

from adaptmt.data.formats.markup import Element, child, elements, name_of, text_of
from adaptmt.data.formats.unit import (
    OTHER_LANGUAGES,
    UNFINISHED,
    UNTRANSLATABLE,
    Sides,
    Unit,
    lacking,
)
from adaptmt.data.user_file import UserFile

# Tools fill such targets with a copy of the source, or with a guess.
UNFINISHED_STATES = ("new", "needs-translation", "needs-adaptation", "needs-l10n")

Languages = tuple[str | None, str | None]


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    is_reversed: dict[Languages, bool | None] = {}
    for unit in elements(file, ["xliff"], ["trans-unit", "unit"]):
        line, around = unit.sourceline or 0, [unit, *unit.iterancestors()]
        if (languages := _languages(around)) not in is_reversed:
            is_reversed[languages] = sides.is_reverse_of(*languages, str(file))
        flaw = None
        if is_reversed[languages] is None:
            flaw = OTHER_LANGUAGES
        elif next(filter(None, (each.get("translate") for each in around)), None) == "no":
            flaw = UNTRANSLATABLE
        for source, target, is_unfinished in _segments(unit):
            pair = (target, source) if is_reversed[languages] else (source, target)
            yield Unit(line, *pair, flaw or (UNFINISHED if is_unfinished and all(pair) else None))
    if set(is_reversed.values()) == {None}:
        raise lacking(str(file), sides, (each or "" for pair in is_reversed for each in pair))


def _languages(around: list[Element]) -> Languages:
    """Version 2 states them for the document, and 1.2 for each file in it."""
    for each in around:
        if name_of(each) == "file" and each.get("source-language"):
            return each.get("source-language"), each.get("target-language")
    return around[-1].get("srcLang"), around[-1].get("trgLang")


def _segments(unit: Element) -> Iterator[tuple[str, str, bool]]:
    if name_of(unit) == "unit":
        for segment in unit.iterchildren("{*}segment"):
            source, target = (text_of(child(segment, name)) for name in ("source", "target"))
            # Many tools leave `initial` on finished segments, so only a copy counts as unfinished.
            yield source, target, segment.get("state") == "initial" and source == target
        return
    whole = child(unit, "target")
    is_unfinished = whole is not None and whole.get("state") in UNFINISHED_STATES
    sources, targets = _marked(child(unit, "seg-source")), _marked(whole)
    if sources and targets:
        yield from ((text, targets.get(key, ""), is_unfinished) for key, text in sources.items())
    else:
        yield text_of(child(unit, "source")), text_of(whole), is_unfinished


def _marked(element: Element | None) -> dict[str | None, str]:
    """Return the sentences of a unit that a tool has segmented."""
    marks = () if element is None else element.iter("{*}mrk")
    return {each.get("mid"): text_of(each) for each in marks if each.get("mtype") == "seg"}
