"""Word documents. A paragraph is a segment, and its runs' formats are inline codes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import groupby
from typing import NamedTuple

from lxml import etree

from adaptmt.data.formats.archive import Archive
from adaptmt.data.formats.document import Translate
from adaptmt.data.formats.inline import Code, Kind, Piece, Pieces, translated
from adaptmt.data.formats.unit import Sides
from adaptmt.data.formats.xml_files import SPACE, Element, child, name_of, tag_like
from adaptmt.data.user_file import UserFile
from adaptmt.errors import require

PARTS = "header", "footer", "footnotes", "endnotes"
CONTAINERS = {
    "hyperlink",
    "ins",
    "moveTo",
    "smartTag",
    "customXml",
    "sdt",
    "sdtContent",
    "dir",
    "bdo",
}
DROPPED = {"proofErr", "lastRenderedPageBreak", "softHyphen"}  # Word makes these again
KINDS = {"tab": Kind.DIVIDER, "ptab": Kind.DIVIDER, "br": Kind.BREAK, "cr": Kind.BREAK}
KINDS |= dict.fromkeys(["fldSimple", "oMath"], Kind.VARIABLE) | {"sym": Kind.EMPTY}
INVISIBLE = {"lang", "noProof"}  # properties in which runs may differ and still look alike


class Atom(NamedTuple):
    """One child of a run with the run's properties, or an element that stands among runs."""

    element: Element
    properties: Element | None = None
    is_in_a_run: bool = False

    @property
    def text(self) -> str | None:
        name = name_of(self.element) if self.is_in_a_run else ""
        return {"t": self.element.text or "", "noBreakHyphen": "\u2011"}.get(name)

    @property
    def format(self) -> tuple:
        inside = () if self.properties is None else self.properties.iterdescendants()
        return tuple((x.tag, *x.items()) for x in inside if name_of(x) not in INVISIBLE)

    @property
    def field_mark(self) -> str | None:
        return next((x for k, x in self.element.items() if k.endswith("fldCharType")), None)


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    archive, changed = Archive(file, "a Word document"), {}
    others = (name for kind, name in archive.related(archive.main_part).values() if kind in PARTS)
    for part in dict.fromkeys([archive.main_part, *others]):
        root = archive.tree(part)
        is_word = part != archive.main_part or name_of(root) == "document"
        require(is_word, f"{file}: not a Word document, but a {name_of(root)}.")
        for number, paragraph in enumerate(list(root.iter(tag_like(root, "p"))), 1):
            usual = _usual_format(paragraph)
            place = f"{part.rpartition('/')[2].removesuffix('.xml')}, paragraph {number}"
            if usual and (found := translated(list(_pieces(paragraph, usual)), translate, place)):
                _rebuild(paragraph, found, usual)
                changed[part] = root
    return archive.saved(changed)


def _atoms(parent: Element) -> Iterator[Atom]:
    for each in _content(parent):
        if name_of(each) == "r" and each.tag == tag_like(parent, "r"):
            yield from (Atom(x, child(each, "rPr"), True) for x in _content(each))
        else:
            yield Atom(each)


def _content(parent: Element) -> list[Element]:
    return [x for x in parent if not name_of(x).endswith("Pr") and name_of(x) not in DROPPED]


def _usual_format(paragraph: Element) -> Atom | None:
    """Return an atom in the format that most of the paragraph's text has."""

    def texts(parent: Element) -> Iterator[Atom]:
        for atom in _atoms(parent):
            yield from (
                texts(atom.element)
                if name_of(atom.element) in CONTAINERS
                else [atom] * bool(atom.text)
            )

    # A link's look must not spread to the words around it.
    atoms = [each for each in _atoms(paragraph) if (each.text or "").strip()] or list(
        texts(paragraph)
    )
    sizes = Counter[tuple]()
    for atom in atoms:
        sizes[atom.format] += len(atom.text or "")
    return max(atoms, key=lambda each: sizes[each.format], default=None)


def _pieces(parent: Element, usual: Atom) -> Iterator[Piece]:
    for format_, group in groupby(_with_fields(list(_atoms(parent))), _format_of_text):
        items = list(group)
        if format_ is None:
            yield from (piece for each in items for piece in _codes(each, usual))
        elif format_ == usual.format:
            yield "".join(each.text or "" for each in items)
        else:
            yield Code(Kind.OPEN, items[0], format_)
            yield "".join(each.text or "" for each in items)
            yield Code(Kind.CLOSE, usual, format_)


def _format_of_text(item: Atom | Code) -> tuple | None:
    return item.format if isinstance(item, Atom) and item.text is not None else None


def _codes(item: Atom | Code, usual: Atom) -> Iterator[Piece]:
    if isinstance(item, Code):
        yield item
    elif (name := name_of(item.element)) in CONTAINERS:
        yield Code(Kind.OPEN, item.element, item.element)
        yield from _pieces(item.element, usual)
        yield Code(Kind.CLOSE, None, item.element)
    else:
        yield Code(KINDS.get(name, Kind.MARK), [item])


def _with_fields(atoms: Sequence[Atom]) -> Iterator[Atom | Code]:
    """Word works a field's result out anew, so it is a variable. Only a link's is translated."""
    ends, begun, position = dict[int, int](), list[int](), 0
    for number, atom in enumerate(atoms):
        if atom.field_mark == "begin":
            begun.append(number)
        elif atom.field_mark == "end" and begun:
            ends[begun.pop()] = number
    while position < len(atoms):
        field = atoms[position : ends.get(position, position) + 1]
        marks = [each.field_mark for each in field]
        cut = marks.index("separate") + 1 if "separate" in marks else 0
        if not field[1:]:
            yield field[0]
        elif re.match(r"\s*HYPERLINK", "".join(each.element.text or "" for each in field[:cut])):
            yield Code(Kind.OPEN, field[:cut], position)
            yield from _with_fields(field[cut:-1])
            yield Code(Kind.CLOSE, field[-1:], position)
        else:
            yield Code(Kind.VARIABLE if cut else Kind.MARK, field)
        position += len(field)


def _rebuild(paragraph: Element, pieces: Pieces, usual: Atom) -> None:
    parents, current = [_emptied(paragraph)], usual

    def add_run(like: Atom) -> Element:
        run = etree.SubElement(parents[-1], tag_like(paragraph, "r"))
        run.extend([] if like.properties is None else [deepcopy(like.properties)])
        return run

    for piece in pieces:
        if isinstance(piece, str):
            etree.SubElement(
                add_run(current), tag_like(paragraph, "t"), {SPACE: "preserve"}
            ).text = piece
        elif isinstance(piece.value, Atom):
            current = piece.value
        elif isinstance(piece.value, list):
            for atom in piece.value:
                (add_run(atom) if atom.is_in_a_run else parents[-1]).append(atom.element)
        elif piece.kind is Kind.OPEN:
            parents[-1].append(piece.value)
            parents.append(_emptied(piece.value))
        else:
            parents.pop()


def _emptied(element: Element) -> Element:
    element[:] = [each for each in element if name_of(each).endswith("Pr")]
    return element
