"""Translation memories in TMX."""

import re
from collections.abc import Iterator
from functools import lru_cache

from adaptmt.data.formats.status import is_draft
from adaptmt.data.formats.unit import EMPTY, UNFINISHED, Sides, Unit, lacking, only_label
from adaptmt.data.formats.xml_codes import texts_of
from adaptmt.data.formats.xml_files import Element, child, elements
from adaptmt.data.user_file import UserFile

LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"  # plain `lang` before TMX 1.3
MOST_SHAPES = 1000
_is_a_status = lru_cache(re.compile(r"(?i)status|state$|confirmationlevel").search)


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    shapes: dict[tuple[str, ...], list[str | None]] = {}  # which of a unit's languages are ours
    any_pair = False
    for unit in elements(file, ["tmx"], ["tu"]):
        line, variants = unit.sourceline or 0, [each for each in unit if each.tag.endswith("tuv")]
        languages = tuple([each.get(LANGUAGE) or each.get("lang", "") for each in variants])
        if languages not in shapes:
            if len(shapes) == MOST_SHAPES:
                shapes.popitem()
            shapes[languages] = [
                only_label(x, languages, f"{file}, line {line}") for x in sides[:2]
            ]
        source, target = shapes[languages]
        if source is None or target is None or source == target:
            yield Unit(line, "", "", EMPTY)
            continue
        any_pair = True
        segment, is_unfinished = child(variants[languages.index(source)], "seg"), _is_a_draft(unit)
        # A unit may offer several translations in one language.
        for language, variant in zip(languages, variants, strict=True):
            if language == target:
                flaw = UNFINISHED if is_unfinished or _is_a_draft(variant) else None
                yield Unit(line, *texts_of(segment, child(variant, "seg")), flaw)
    if shapes and not any_pair:
        raise lacking(str(file), sides, (each for shape in shapes for each in shape))


def _is_a_draft(element: Element) -> bool:
    """By convention, `MT!` is the author of a machine translation that nobody has edited."""
    if (element.get("changeid") or element.get("creationid")) == "MT!":
        return True
    for each in element:
        if (kind := each.get("type")) and _is_a_status(kind) and is_draft(each.text):
            return True
    return False
