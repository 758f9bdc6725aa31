"""Translation memories in TMX."""

from collections.abc import Iterator

from adaptmt.data.formats.markup import child, elements, text_of
from adaptmt.data.formats.unit import EMPTY, Sides, Unit, lacking, only_label
from adaptmt.data.user_file import UserFile

LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"  # plain `lang` before TMX 1.3
MOST_SHAPES = 1000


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
        text = text_of(child(variants[languages.index(source)], "seg"))
        # A unit may offer several translations in one language.
        for language, variant in zip(languages, variants, strict=True):
            if language == target:
                yield Unit(line, text, text_of(child(variant, "seg")))
    if shapes and not any_pair:
        raise lacking(str(file), sides, (each for shape in shapes for each in shape))
