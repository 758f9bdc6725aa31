"""Termbases in TBX, of both its versions."""

import re
from collections.abc import Iterator

from adaptmt.data.formats.tmx import LANGUAGE
from adaptmt.data.formats.unit import EMPTY, UNTRANSLATABLE, Sides, Unit, lacking, only_label
from adaptmt.data.formats.xml_codes import text_of
from adaptmt.data.formats.xml_files import Element, elements
from adaptmt.data.user_file import UserFile

BANNED = re.compile(r"deprecated|superseded|obsolete|forbidden|not ?recommended|rejected", re.I)
PREFERRED = re.compile(r"preferred", re.IGNORECASE)
STATUS = re.compile(r"status|normativeAuthorization", re.IGNORECASE)
NEEDS_TRANSLATING = re.compile(r"translatable|translation needed", re.IGNORECASE)


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    """Yield each source term with each allowed target term, the preferred ones first."""
    seen, any_pair = dict[str, None](), False
    for entry in elements(file, ["tbx", "martif"], ["termEntry", "conceptEntry"]):
        line, terms = entry.sourceline or 0, dict[str, list[Element]]()
        for each in entry.iter("{*}langSet", "{*}langSec"):
            terms.setdefault(each.get(LANGUAGE) or each.get("lang", ""), []).extend(
                each.iter("{*}term")
            )
        seen |= dict.fromkeys(terms)
        labels = (only_label(code, terms, f"{file}, line {line}") for code in sides[:2])
        sources, targets = (terms.get(label or "?", []) for label in labels)
        allowed = [each for each in targets if not BANNED.search(_status(each))]
        allowed.sort(key=lambda each: not PREFERRED.search(_status(each)))
        is_kept = _is_not_to_be_translated(entry)
        any_pair |= bool(sources and (targets or is_kept))
        for source in map(text_of, sources):
            if is_kept or not allowed:
                yield Unit(line, source, "", UNTRANSLATABLE if is_kept else EMPTY)
            else:
                yield from (Unit(line, source, text_of(each)) for each in allowed)
    if seen and not any_pair:
        raise lacking(str(file), sides, seen)


def _status(term: Element) -> str:
    """A status is a note with a type, or in TBX's other style an element with that name."""
    notes = (x for x in term.itersiblings() if STATUS.search(x.get("type") or x.tag))
    return " ".join(map(text_of, notes))


def _is_not_to_be_translated(entry: Element) -> bool:
    return any(
        each.get("translate") == "no"
        or (
            NEEDS_TRANSLATING.fullmatch(each.get("type", ""))
            and text_of(each).strip().lower() in ("no", "false")
        )
        for each in entry.iter()
    )
