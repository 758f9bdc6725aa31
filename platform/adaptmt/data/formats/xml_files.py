"""XML: streamed for reading, or held whole so that some of its elements can be rewritten."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from lxml import etree
from lxml.etree import _Element as Element

from adaptmt.data.formats.document import Original
from adaptmt.data.spans import replaced
from adaptmt.data.user_file import BLOCK_BYTES, UserFile
from adaptmt.errors import AdaptmtError, require

DECLARATION = rb"""\A\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)"""
SPACE = "{http://www.w3.org/XML/1998/namespace}space"
# XML forbids control characters, but tools write them. The first two are Word's special hyphens.
REPLACEMENTS = {0x1E: "-", 0x1F: ""}
_CONTROLS = [chr(each) for each in (*range(1, 32), 0xFFFE, 0xFFFF) if chr(each) not in "\t\n\r"]
_CONTROL_REFERENCE = re.compile(
    r"&#(?:x0{0,3}(1[\da-f]|[0-8bcef])|0{0,3}([0-8]|1[124-9]|2\d|3[01]));", re.I
)
_QUOTED = r"""(?:[^>"'\[]++|"[^"]*+"|'[^']*+')*+"""
_MARKUP = re.compile(
    rf"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<!{_QUOTED}|(?P<tag><{_QUOTED}>)", re.DOTALL
)
_ATTRIBUTE = re.compile(r"""\s([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")


def elements(file: UserFile, roots: Sequence[str], names: Sequence[str]) -> Iterator[Element]:
    """Yield each of these elements once it is whole. It is freed at the next one."""
    parser, blocks = _parser([f"{{*}}{name}" for name in names]), file.text(declaration=DECLARATION)
    for _ in _feeding(parser, blocks, str(file), roots):
        for _, element in parser.read_events():
            yield element
            _free(element)


def parsed(text: str, name: str, roots: Sequence[str] = ()) -> Element:
    blocks = (text[at : at + BLOCK_BYTES] for at in range(0, len(text), BLOCK_BYTES))
    *_, root = _feeding(_parser(["none"]), blocks, name, roots)
    return root


def _parser(tags: list[str]) -> Any:
    return etree.XMLPullParser(
        tag=tags,
        encoding="utf-8",
        resolve_entities="internal",
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )


def _feeding(parser: Any, blocks: Iterable[str], name: str, roots: Sequence[str]) -> Iterator[Any]:
    """Yield after each block, and at last yield the root."""
    try:
        for number, block in enumerate(_without_controls(blocks)):
            parser.feed((block if number else block.lstrip()).encode())
            _require_no_error(parser, name)  # it would go on past an entity that it does not know
            yield None
        root = parser.close()
    except etree.XMLSyntaxError as error:
        _require_no_error(parser, name)
        raise AdaptmtError(f"{name}: not valid XML: {error.msg}.") from None
    if roots and name_of(root) not in roots:
        raise AdaptmtError(f"{name}: not {roots[0].upper()}, since its root is <{name_of(root)}>.")
    yield root


def _without_controls(blocks: Iterable[str]) -> Iterator[str]:
    def named(found: re.Match[str]) -> str:
        return REPLACEMENTS.get(int(found[1], 16) if found[1] else int(found[2]), " ")

    rest = ""
    for block in blocks:
        text = rest + block
        cut = text.find("&", -8)  # a reference may go on in the next block
        text, rest = (text, "") if cut < 0 else (text[:cut], text[cut:])
        # A search for each character is several times as fast as one for their class.
        for character in (each for each in _CONTROLS if each in text):
            text = text.replace(character, REPLACEMENTS.get(ord(character), " "))
        yield _CONTROL_REFERENCE.sub(named, text) if "&#" in text else text
    yield rest


def _require_no_error(parser: Any, name: str) -> None:
    for each in parser.feed_error_log:
        is_entity = "UNDECLARED_ENTITY" in each.type_name
        if is_entity or each.level >= etree.ErrorLevels.ERROR:
            cause = each.message.partition(", use XML_PARSE")[0].strip(" .\n")
            cause += ". Outside entities are never loaded" * is_entity
            raise AdaptmtError(f"{name}, line {each.line}: not valid XML: {cause}.") from None


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def tag_like(element: Element, name: str) -> str:
    """Return the tag of that name in an element's namespace."""
    return element.tag.removesuffix(name_of(element)) + name


def child(element: Element, name: str) -> Element | None:
    for each in element:  # quicker than lxml's own search, which first compiles the name
        if (tag := each.tag) == name or tag.endswith(f"}}{name}"):
            return each
    return None


def _free(element: Element) -> None:
    element.clear()
    while (parent := element.getparent()) is not None:
        while element.getprevious() is not None:
            del parent[0]
        element = parent


class XmlDocument:
    """Edits go into the file's own text, so all else stays byte for byte. lxml would respell it."""

    def __init__(self, file: UserFile, roots: Sequence[str]) -> None:
        self.original = Original(file, DECLARATION)
        self._text = self.original.text
        self.root = parsed(self._text, str(file), roots)
        tags, opened = list[list[re.Match[str]]](), list[list[re.Match[str]]]()
        for tag in (each for each in _MARKUP.finditer(self._text) if each["tag"]):
            if tag[0].startswith("</"):
                opened.pop().append(tag)
            else:
                tags.append([tag])
                opened += tags[-1:] * (not tag[0].endswith("/>"))
        found = list(self.root.iter())
        require(len(found) == len(tags), f"{file}: its entities hold elements. Expand them first.")
        self._tags = dict(zip(found, tags, strict=True))
        self._start_tags: dict[Element, str] = {}
        self._contents: dict[Element, str] = {}
        self._following: dict[Element, str] = {}

    def place(self, element: Element) -> str:
        return self.original.place(self._tags[element][0].start())

    def start_tag(self, element: Element) -> str:
        return self._start_tags.get(element, self._tags[element][0][0])

    def end_tag(self, element: Element) -> str:
        return "".join(each[0] for each in self._tags[element][1:])

    def content(self, element: Element) -> str:
        start, *end = self._tags[element]
        return self._text[start.end() : end[0].start()] if end else ""

    def whole(self, element: Element) -> str:
        return self._tags[element][0][0] + self.content(element) + self.end_tag(element)

    def indentation(self, element: Element) -> str:
        """Return the line end and the spaces before an element that begins a line."""
        start = self._tags[element][0].start()
        found = re.search(r"(\r\n|\n|\r)[ \t]*\Z", self._text[max(start - 200, 0) : start])
        return found[0] if found else ""

    def escaped(self, text: str) -> str:
        return escape(text, {"\r": "&#13;"}).replace("\n", self.original.line_end)

    def set_content(self, element: Element, markup: str) -> None:
        self._contents[element] = markup

    def set_attribute(self, element: Element, name: str, value: str) -> None:
        self._start_tags[element] = with_attribute(self.start_tag(element), name, value)

    def insert_after(self, element: Element, markup: str) -> None:
        self._following[element] = self._following.get(element, "") + markup

    def saved(self) -> bytes:
        changes = []
        for element, (start, *end) in self._tags.items():
            if element in self._contents:
                tag, last = self.start_tag(element), (end or [start])[0]
                closing = self.end_tag(element) or f"</{re.findall(r'[^<\s/]+', tag)[0]}>"
                markup = re.sub(r"\s*/>$", ">", tag) + self._contents[element] + closing
                changes.append((start.start(), last.end(), markup))
            elif element in self._start_tags:
                changes.append((*start.span(), self.start_tag(element)))
            if element in self._following:
                at = (end or [start])[0].end()
                changes.append((at, at, self._following[element]))
        return self.original.saved(replaced(self._text, sorted(changes)), has_references=True)


def with_attribute(tag: str, name: str, value: str) -> str:
    if found := next((each for each in _ATTRIBUTE.finditer(tag) if each[1] == name), None):
        return replaced(tag, [(*found.span(2), quoteattr(value))])
    end = len(tag.removesuffix(">").removesuffix("/").rstrip())
    return f"{tag[:end]} {name}={quoteattr(value)}{tag[end:]}"
