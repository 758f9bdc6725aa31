"""The inline codes of TMX and XLIFF."""

import re
from collections.abc import Iterator
from html import unescape

from adaptmt.data.formats.inline import Code, Kind, Piece, Pieces, spelt
from adaptmt.data.formats.xml_files import Element, name_of
from adaptmt.data.spans import VOID_ELEMENTS, markup_in

OPENING, CLOSING, ALONE = {"bpt", "bx", "sc", "sm"}, {"ept", "ex", "ec", "em"}, {"x", "ph", "ut"}
START, END, WHOLE = "start tag", "end tag", "whole"  # which part of its element a code is
BREAK = re.compile(
    r"^(?:x-)?(?:lb|pb|tab|(?:line)?[_-]?break|new_?line|char-tab)$|^\s+$|^(?:\\[rnt])+$|xlf:[lp]b"
    r"|<(?:\w+:)?(?:br|tab|line-break)\b|\\(?:line|par|tab)\b|^&#(?:x0*[9ad]|9|1[03]);$",
    re.IGNORECASE,
)


def pieces_of(element: Element | None) -> list[Piece]:
    return spelt(list(_pieces(element))) if element is not None else []


def text_of(element: Element | None) -> str:
    return texts_of(element, None)[0]


def texts_of(source: Element | None, target: Element | None) -> tuple[str, str]:
    """Return the words of both sides. A variable is spelt alike in both, and formatting is gone."""
    if source is not None and target is not None and not (len(source) or len(target)):
        return source.text or "", target.text or ""
    ours, theirs = pieces_of(source), [] if target is None else list(_pieces(target))
    variables: dict[object, list[Code]] = {}
    for code in (x for x in ours if isinstance(x, Code) and x.kind is Kind.VARIABLE):
        variables.setdefault(code.key, []).append(code)

    def as_in_the_source(piece: Piece) -> Piece:
        is_open = isinstance(piece, Code) and piece.kind is Kind.EMPTY
        return variables[piece.key].pop(0) if is_open and variables.get(piece.key) else piece  # type: ignore[union-attr]

    return _words(ours), _words([as_in_the_source(each) for each in theirs])


def _words(pieces: Pieces) -> str:
    def words(code: Code) -> str:
        element, _ = code.value
        return (
            element.text or ""
            if _is_protected(element)
            else code.text or " " * (code.kind is Kind.BREAK)
        )

    return "".join(each if isinstance(each, str) else words(each) for each in pieces)


def _pieces(element: Element) -> Iterator[Piece]:
    yield element.text or ""
    for each in element:
        name = name_of(each)
        if name in OPENING or name in CLOSING:
            key = next(filter(None, map(each.get, ("startRef", "rid", "i", "id"))), None)
            yield Code(Kind.OPEN if name in OPENING else Kind.CLOSE, (each, WHOLE), key)
        elif name in ALONE:
            yield _standalone(each)
        elif name == "cp":  # a control character, which XML cannot hold
            yield Code(Kind.BREAK, (each, WHOLE))
        elif _is_protected(each):
            yield Code(Kind.VARIABLE, (each, WHOLE))
        elif name == "it" or _is_deleted(each) or not (each.text or len(each)):
            yield Code(Kind.MARK, (each, WHOLE))
        else:
            yield Code(Kind.OPEN, (each, START), each)
            yield from _pieces(each)
            yield Code(Kind.CLOSE, (each, END), each)
        yield each.tail or ""


def _standalone(element: Element) -> Code:
    native, value = _native_code(element), (element, WHOLE)
    hints = native, *map(element.get, ("type", "ctype", "subType", "id"))
    if any(BREAK.search(hint or "") for hint in hints):
        return Code(Kind.BREAK, value)
    spans, key = markup_in(native), element.get("x") or element.get("id") or native
    if [each.text for each in spans] == [native] and native[0] not in "\\&" and "{\\" not in native:
        if (span := spans[0]).kind in ("placeholder", "positional"):
            return Code(Kind.VARIABLE, value, key, native)
        if span.closes or (span.opens and span.name not in VOID_ELEMENTS):
            return Code(Kind.CLOSE if span.closes else Kind.OPEN, value, span.name)
    return Code(Kind.EMPTY, value, key)


def _native_code(element: Element) -> str:
    """Return what the code stands for in the original file, as far as it says."""
    found = element.text or next(
        filter(None, map(element.get, ("equiv-text", "disp", "equiv"))), ""
    )
    if not found and (name := element.get("dataRef")):
        data = (x for unit in element.iterancestors("{*}unit") for x in unit.iter("{*}data"))
        found = next((each.text or "" for each in data if each.get("id") == name), "")
    wrapped = re.match(r'<mq:\w+ [^>]*?\bval="([^"]*)"', found)
    return unescape(wrapped[1]) if wrapped else found


def _is_protected(element: Element) -> bool:
    return element.get("mtype") == "protected" or element.get("translate") == "no"


def _is_deleted(element: Element) -> bool:
    """Tell whether it is a tracked deletion, as Trados, memoQ or translate5 writes one."""
    kinds = (x for key, x in element.attrib.items() if key.endswith("type"))
    return name_of(element) == "del" or any(re.search(r"\bdel(eted)?$", each) for each in kinds)
