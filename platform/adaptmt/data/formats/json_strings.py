"""An application's strings in JSON: flat, nested, with i18next's plurals, or Flutter's ARB."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from adaptmt.data.formats.document import MAX_DEPTH, Original, Translate
from adaptmt.data.formats.inline import Pieces, translated_text
from adaptmt.data.formats.unit import Sides
from adaptmt.data.plurals import categories_of, source_of_form, with_categories
from adaptmt.data.spans import replaced
from adaptmt.data.user_file import UNREADABLE, UserFile
from adaptmt.errors import AdaptmtError, require

MESSAGES = {"message", "defaultMessage"}  # of browser extensions and FormatJS
ABOUT_A_MESSAGE = {"description", "placeholders", "meaning", "id"}
_TOKEN = re.compile(r'(\s*)("(?:[^"\\]++|\\.)*+")(\s*:\s*)?|[\[\]{},]')

Path = tuple[str | int, ...]


class Value(NamedTuple):
    path: Path
    token: re.Match[str]
    key: re.Match[str] | None

    @property
    def text(self) -> str:
        return json.loads(self.token[2], strict=False)


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    original, changes = Original(file), []
    values = list(_values(original))
    by_path, only_messages = {each.path: each for each in values}, _has_messages(_parsed(original))
    in_ascii = original.text.isascii() and "\\u" in original.text
    categories = categories_of(sides.tgt)

    def written(pieces: Pieces, value: Value) -> str:
        place = f"{original.place(value.token.start(2))}, {'.'.join(map(str, value.path))}"
        text = translated_text(pieces, translate, place)
        return value.token[2] if text == value.text else json.dumps(text, ensure_ascii=in_ascii)

    for value in values:
        *parents, name = value.path or ("",)
        if value.path == ("@@locale",):
            changes.append((*value.token.span(2), json.dumps(sides.tgt.replace("-", "_"))))
        is_about = any(str(each).startswith(("@", "$schema")) for each in value.path)
        if is_about or (only_messages and (name not in MESSAGES or len(parents) != 1)):
            continue
        require(
            not UNREADABLE.search(value.text),
            f"{file}, {original.place(value.token.start(2))}: holds a NUL or half a character.",
        )
        stem, _, category = str(name).rpartition("_")
        one, other = (by_path.get((*parents, f"{stem}_{each}")) for each in ("one", "other"))
        if not (one and other and value.key and category in ("one", "other")):
            changes.append(
                (*value.token.span(2), written([with_categories(value.text, sides.tgt)], value))
            )
            continue
        forms = {
            x: source_of_form([one.text], [other.text], y, len(categories))
            for x, y in categories.items()
        }
        changes.append((*value.token.span(2), written(forms.get(category, [value.text]), value)))
        for each in (
            x for x in forms if value is other and (*parents, f"{stem}_{x}") not in by_path
        ):
            member = f'"{stem}_{each}"{value.key[3]}'
            at = value.key.start(2)
            changes.append((at, at, f"{member}{written(forms[each], value)},{value.key[1]}"))
    return original.saved(replaced(original.text, sorted(changes, key=lambda each: each[0])))


def _parsed(original: Original) -> Any:
    try:
        return json.loads(original.text, strict=False, parse_int=str)
    except json.JSONDecodeError as error:
        place = f"{original.file}, {original.place(error.pos)}"
        raise AdaptmtError(f"{place}: not valid JSON: {error.msg}.") from None


def _has_messages(parsed: Any) -> bool:
    """Tell whether each string has notes for its translator beside it."""
    members = (
        parsed.values() if isinstance(parsed, dict) else parsed if isinstance(parsed, list) else ()
    )
    return bool(members) and all(
        isinstance(x, dict) and MESSAGES & x.keys() and x.keys() <= MESSAGES | ABOUT_A_MESSAGE
        for x in members
    )


def _values(original: Original) -> Iterator[Value]:
    """Yield the strings that are no keys. It refuses deep nesting, but leaves other faults."""
    path, key = list[str | int](), None
    for token in _TOKEN.finditer(original.text):
        if token[3] and path:
            key, path[-1] = token, token[2][1:-1]
        elif token[2]:
            yield Value(tuple(path), token, key if path and isinstance(path[-1], str) else None)
        elif token[0] in "[{":
            path.append(0 if token[0] == "[" else "")
            if len(path) > MAX_DEPTH:
                place = f"{original.file}, {original.place(token.start())}"
                raise AdaptmtError(f"{place}: nested deeper than the limit of {MAX_DEPTH}.")
        elif token[0] in "]}":
            del path[-1:]
        elif path and isinstance(path[-1], int):
            path[-1] += 1
