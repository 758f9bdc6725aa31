"""What TMX and XLIFF share: streaming XML, and segments with inline tags."""

import re
from collections.abc import Iterator, Sequence

from lxml import etree
from lxml.etree import _Element as Element

from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require

DECLARATION = rb"""\A\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)"""
CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex"}  # stand for the original's formatting
BREAK = re.compile(r"^lb$|<br\b|<w:(br|tab)\b|xlf:lb", re.IGNORECASE)


def elements(file: UserFile, roots: Sequence[str], names: Sequence[str]) -> Iterator[Element]:
    """Yield each of these elements once it is whole. It is freed at the next one."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        encoding="utf-8",
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )
    try:
        for number, block in enumerate(file.text(declaration=DECLARATION)):
            parser.feed((block if number else block.lstrip()).encode())
            _require_no_error(parser, file)  # it would go on past an entity that it does not know
            for _, element in parser.read_events():
                yield element
                _free(element)
        found = name_of(parser.close())
    except etree.XMLSyntaxError as error:
        _require_no_error(parser, file)
        raise AdaptmtError(f"{file}: not valid XML: {error.msg}.") from None
    require(found in roots, f"{file}: not {roots[0].upper()}, since its root is <{found}>.")


def _require_no_error(parser: etree.XMLPullParser, file: UserFile) -> None:
    for each in parser.feed_error_log:
        is_entity = "UNDECLARED_ENTITY" in each.type_name
        if is_entity or each.level >= etree.ErrorLevels.ERROR:
            cause = each.message.strip(" .\n") + ". Outside entities are never loaded" * is_entity
            raise AdaptmtError(f"{file}, line {each.line}: not valid XML: {cause}.") from None


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def child(element: Element, name: str) -> Element | None:
    for each in element:  # quicker than lxml's own search, which first compiles the name
        if (tag := each.tag) == name or tag.endswith(f"}}{name}"):
            return each
    return None


def text_of(element: Element | None) -> str:
    """Return the words, without the codes of inline tags."""
    if element is None:
        return ""
    if not len(element):
        return element.text or ""
    parts = [element.text or ""]
    for each in element:
        if (name := name_of(each)) in CODES:
            hints = each.text, *map(each.get, ("type", "ctype", "subType"))
            parts.append(" " * any(BREAK.search(hint or "") for hint in hints))
        else:  # `cp` is a control character, which XML cannot hold
            parts.append(" " if name == "cp" else text_of(each))
        parts.append(each.tail or "")
    return "".join(parts)


def _free(element: Element) -> None:
    element.clear()
    while (parent := element.getparent()) is not None:
        while element.getprevious() is not None:
            del parent[0]
        element = parent
