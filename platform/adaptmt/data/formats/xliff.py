"""XLIFF 1.2 and 2, with the statuses that Trados, memoQ and Phrase add."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from adaptmt.data.formats.document import Translate
from adaptmt.data.formats.inline import Code, Piece, translated
from adaptmt.data.formats.status import is_draft
from adaptmt.data.formats.unit import (
    OTHER_LANGUAGES,
    UNFINISHED,
    UNTRANSLATABLE,
    Sides,
    Unit,
    lacking,
)
from adaptmt.data.formats.xml_codes import END, START, pieces_of, text_of, texts_of
from adaptmt.data.formats.xml_files import Element, XmlDocument, child, elements, name_of
from adaptmt.data.user_file import UserFile
from adaptmt.errors import require

UNITS = "trans-unit", "unit"
MEMOQ, PHRASE = "{MQXliff}", "{http://www.memsource.com/mxlf/2.0}"
UNTRANSLATED = "new", "needs-translation"
MACHINE_STATE = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
# A tool that confirms the segment changes `initial`, even if it knows nothing of the rest.
MACHINE_STATE_2 = {"state": "initial", "subState": "adaptmt:mt"}
MACHINE_STATE_TRADOS = {"conf": "Draft", "origin": "mt", "origin-system": "adaptmt"}
_UNREVIEWED = re.compile(r"leveraged-mt|fuzzy|reject|machine|^(?!adaptmt)\w+:n?mt\b")

Languages = tuple[str | None, str | None]


class Segment(NamedTuple):
    unit: Element
    source: Element | None
    target: Element | None
    own: Element | None  # where version 2 or Trados keeps its status

    @property
    def stated(self) -> dict[str, str]:
        """The attributes that may say something about it."""
        holders = self.unit, child(self.unit, "target"), self.own
        return {k: x for each in holders if each is not None for k, x in each.attrib.items()}

    @property
    def is_a_draft(self) -> bool:
        """A tool's own status comes first, since such a tool leaves the standard's as they are."""
        if not (stated := self.stated).keys() - {"id"}:
            return False
        if self.own is not None and name_of(self.own) == "seg":
            is_raw = stated.get("origin") in ("mt", "nmt", "amt", "source")
            return is_draft(stated["conf"]) if "conf" in stated else is_raw
        if status := stated.get(f"{MEMOQ}status"):
            return is_draft(status)
        if confirmed := stated.get(f"{PHRASE}confirmed"):
            return confirmed in ("0", "false")
        state, approved = stated.get("state"), stated.get("approved")
        if approved == "yes" or state in ("reviewed", "signed-off", "final"):
            return False
        detail = stated.get("state-qualifier") or stated.get("subState", "")
        is_doubtful = not state and (approved == "no" or detail.endswith("suggestion"))
        return is_draft(state) or is_doubtful or bool(_UNREVIEWED.search(detail))

    @property
    def needs_translating(self) -> bool:
        stated, (source, target) = self.stated, texts_of(self.source, self.target)
        locks = (x for key, x in stated.items() if key.endswith("locked"))
        if {"true", "locked", "1"} & set(locks) or not _is_translatable(self.unit):
            return False
        is_unfinished = stated.get("state") in UNTRANSLATED and self.own is None
        # Tools fill a target with a copy of its source.
        return not target.strip() or (self.is_a_draft and (is_unfinished or source == target))


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    is_reversed: dict[Languages, bool | None] = {}
    for unit in elements(file, ["xliff"], UNITS):
        if (languages := _languages(unit)) not in is_reversed:
            is_reversed[languages] = sides.is_reverse_of(*languages, str(file))
        flaw = None if _is_translatable(unit) else UNTRANSLATABLE
        flaw = OTHER_LANGUAGES if is_reversed[languages] is None else flaw
        for segment in _segments(unit):
            pair = texts_of(segment.source, segment.target)[:: -1 if is_reversed[languages] else 1]
            own = UNFINISHED if all(pair) and segment.is_a_draft else None
            yield Unit(unit.sourceline or 0, pair[0], pair[1], flaw or own)
    if set(is_reversed.values()) == {None}:
        raise lacking(str(file), sides, (each or "" for pair in is_reversed for each in pair))


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    document = XmlDocument(file, ["xliff"])
    units = list(document.root.iter(*(f"{{*}}{each}" for each in UNITS)))
    ours = [x for x in units if sides.is_reverse_of(*_languages(x), str(file)) is False]
    stated = " to ".join(each or "any language" for each in _languages(units[0])) if units else ""
    require(bool(ours) or not units, f"{file} is for {stated}, not {sides.src} to {sides.tgt}.")
    for unit in ours:
        if _fill(document, unit, translate) and not _languages(unit)[1]:
            is_version_2 = name_of(unit) == "unit"
            holder = document.root if is_version_2 else next(unit.iterancestors("{*}file"), unit)
            document.set_attribute(
                holder, "trgLang" if is_version_2 else "target-language", sides.tgt
            )
    return document.saved()


def _fill(document: XmlDocument, unit: Element, translate: Translate) -> bool:
    """Translate the segments that need it, and tell whether there were any."""
    place, found = f"{document.place(unit)}, unit {unit.get('id')}", {}
    for segment in _segments(unit):
        if text_of(segment.source).strip() and segment.needs_translating:
            pieces = translated(pieces_of(segment.source), translate, place)
            found[segment] = (
                _written(document, pieces) if pieces else document.content(segment.source)
            )
    if name_of(unit) == "unit":
        for segment, markup in found.items():
            _set_target(document, segment.own, markup, {})
            _set_all(document, segment.own, MACHINE_STATE_2)
    elif found:
        _fill_version_1(document, unit, found)
    return bool(found)


def _fill_version_1(document: XmlDocument, unit: Element, found: dict[Segment, str]) -> None:
    first, statuses = next(iter(found)), [each.own for each in found if each.own is not None]
    state = {} if statuses else MACHINE_STATE
    if name_of(first.source) == "source":
        _set_target(document, unit, found[first], state)
    elif all(each.target is not None for each in found):
        for segment, markup in found.items():
            document.set_content(segment.target, markup)
        _set_all(document, child(unit, "target"), state)
    else:  # the target gets the segmented source's structure, with any segments that it has already
        markup = document.content(child(unit, "seg-source"))
        for each in _segments(unit):
            own = document.content(each.target) if each.target is not None else ""
            start, end = document.start_tag(each.source), document.end_tag(each.source)
            markup = markup.replace(
                document.whole(each.source), start + found.get(each, own) * bool(end) + end
            )
        _set_target(document, unit, markup, state)
    for each in statuses:
        _set_all(document, each, MACHINE_STATE_TRADOS)
    for prefix, namespace in unit.nsmap.items():
        if f"{{{namespace}}}" == MEMOQ:
            document.set_attribute(unit, f"{prefix}:status", "MachineTranslated")
        elif f"{{{namespace}}}" == PHRASE:
            _set_all(document, unit, {f"{prefix}:confirmed": "0", f"{prefix}:trans-origin": "mt"})


def _set_target(document: XmlDocument, holder: Element, markup: str, state: dict[str, str]) -> None:
    if (target := child(holder, "target")) is not None:
        document.set_content(target, markup)
        return _set_all(document, target, state)
    source, segmented = next(holder.iterchildren("{*}source")), child(holder, "seg-source")
    name = f"{source.prefix}:target" if source.prefix else "target"
    kept = re.findall(r"""\sxml:space=["']\w+["']""", document.start_tag(source))
    attributes = "".join([*kept, *(f' {key}="{value}"' for key, value in state.items())])
    whole = f"{document.indentation(source)}<{name}{attributes}>{markup}</{name}>"
    return document.insert_after(source if segmented is None else segmented, whole)


def _set_all(document: XmlDocument, element: Element, attributes: dict[str, str]) -> None:
    for name, value in attributes.items():
        document.set_attribute(element, name, value)


def _written(document: XmlDocument, pieces: list[Piece]) -> str:
    def markup(code: Code) -> str:
        element, part = code.value
        return {START: document.start_tag, END: document.end_tag}.get(part, document.whole)(element)

    return "".join(document.escaped(x) if isinstance(x, str) else markup(x) for x in pieces)


def _is_translatable(unit: Element) -> bool:
    stated = (each.get("translate") for each in (unit, *unit.iterancestors()))
    return next(filter(None, stated), None) != "no"


def _languages(unit: Element) -> Languages:
    """Version 2 states them for the document, and 1.2 for each file in it."""
    for each in unit.iterancestors():
        if name_of(each) == "file" and each.get("source-language"):
            return each.get("source-language"), each.get("target-language")
    root = unit.getroottree().getroot()
    return root.get("srcLang"), root.get("trgLang")


def _segments(unit: Element) -> list[Segment]:
    if name_of(unit) == "unit":
        found = unit.iterchildren("{*}segment")
        return [Segment(unit, child(each, "source"), child(each, "target"), each) for each in found]
    children = {name_of(each): each for each in unit}
    sources, target = _marked(children.get("seg-source")), children.get("target")
    if not sources or (not (targets := _marked(target)) and text_of(target).strip()):
        return [Segment(unit, children.get("source"), target, None)]
    statuses = {each.get("id"): each for each in children.get("seg-defs", ())}
    # Trados spells the space in the number of a split segment in two ways.
    return [
        Segment(unit, source, targets.get(key), statuses.get(key.replace("_x0020_", " ")))
        for key, source in sources.items()
    ]


def _marked(element: Element | None) -> dict[str, Element]:
    """Return the sentences of a unit that a tool has segmented."""
    marks = () if element is None else element.iter("{*}mrk")
    return {each.get("mid", ""): each for each in marks if each.get("mtype") == "seg"}
