"""Android's string resources."""

import re
from collections.abc import Iterator

from adaptmt.data.formats.document import Translate
from adaptmt.data.formats.inline import Code, Kind, Piece, Pieces, joined, translated
from adaptmt.data.formats.unit import Sides
from adaptmt.data.formats.xml_files import Element, XmlDocument, name_of, with_attribute
from adaptmt.data.plurals import categories_of, source_of_form
from adaptmt.data.spans import markup_in
from adaptmt.data.user_file import UserFile

ROOT = "resources"
_ESCAPED = str.maketrans({"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\t": r"\t"})
_SPECIAL = re.compile(r'\\(?:u([\da-fA-F]{4})|(.))|"|[ \t\r\n]+', re.DOTALL)
_REFERENCE = re.compile(r"\s*[@?][\w:./+]+\s*")


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    document = XmlDocument(file, [ROOT])

    def written(element: Element, pieces: Pieces, name: str) -> str:
        found = translated(pieces, translate, f"{document.place(element)}, {name}")
        if found is None and pieces == _pieces(document, element):
            return document.content(element)
        return _markup(document, element, found or pieces)

    for resource in (each for each in document.root if each.get("translatable") != "false"):
        kind, name = name_of(resource), resource.get("name")
        items = {"string": [resource], "string-array": resource, "plurals": resource}.get(kind, ())
        items = [x for x in items if len(x) or not _REFERENCE.fullmatch(x.text or "")]
        sources: dict[Element, Pieces] = {item: _pieces(document, item) for item in items}
        by_quantity = {item.get("quantity"): item for item in items}
        if (other := by_quantity.get("other")) is not None:
            categories, singular = categories_of(sides.tgt), by_quantity.get("one", other)
            both = sources[singular], sources[other]
            for category, numbers in categories.items():
                pieces = source_of_form(*both, numbers, len(categories))
                if category not in by_quantity:
                    tag = with_attribute(document.start_tag(other), "quantity", category)
                    item = f"{tag}{written(other, pieces, name)}</item>"
                    document.insert_after(singular, document.indentation(other) + item)
                elif category in ("one", "other"):
                    sources[by_quantity[category]] = pieces
        for item, pieces in sources.items():
            if (markup := written(item, pieces, name)) != document.content(item):
                document.set_content(item, markup)
    return document.saved()


def _pieces(document: XmlDocument, element: Element) -> list[Piece]:
    """Return the string as the application gets it. Only between quote marks do spaces count."""
    is_quoted = False

    def character(found: re.Match[str]) -> str:
        nonlocal is_quoted
        if found[0] == '"':
            is_quoted = not is_quoted
            return ""
        if found[1] or found[2]:
            return (
                chr(int(found[1], 16))
                if found[1]
                else {"n": "\n", "t": "\t"}.get(found[2], found[2])
            )
        return found[0] if is_quoted else " "

    def unescaped(text: str) -> str:
        halves = _SPECIAL.sub(character, text)  # an emoji is escaped as two
        return halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def inside(parent: Element) -> Iterator[Piece]:
        text = parent.text or ""
        text = text.lstrip(" \t\r\n") if parent is element else text
        yield unescaped(text if len(parent) or parent is not element else text.rstrip(" \t\r\n"))
        for each in parent:
            if name_of(each) == "g":  # of XLIFF, which marks what is not to be translated
                is_known = [x.text for x in markup_in(each.text or "")] == [each.text]
                yield Code(Kind.VARIABLE, document.whole(each), text=each.text if is_known else "")
            elif each.text or len(each):
                yield Code(Kind.OPEN, document.start_tag(each), each)
                yield from inside(each)
                yield Code(Kind.CLOSE, document.end_tag(each), each)
            else:
                yield Code(Kind.BREAK if name_of(each) == "br" else Kind.MARK, document.whole(each))
            is_last = parent is element and each.getnext() is None
            yield unescaped((each.tail or "").rstrip(" \t\r\n" * is_last))

    return list(inside(element))


def _markup(document: XmlDocument, element: Element, pieces: Pieces) -> str:
    in_cdata = "<![CDATA[" in document.content(element) and not len(element)

    def escaped(text: str) -> str:
        text = re.sub("(?<= ) ", r"\\u0020", text.translate(_ESCAPED))
        return text.replace("]]>", "]]]]><![CDATA[>") if in_cdata else document.escaped(text)

    markup = re.sub(r"\A(?=[@?])", r"\\", joined(pieces, escaped))
    markup = re.sub(r"\A | \Z", r"\\u0020", markup)
    return f"<![CDATA[{markup}]]>" if in_cdata else markup
