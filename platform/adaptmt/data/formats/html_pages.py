"""HTML. Only text and the attributes that people read are rewritten, in the page's own source."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import unescape
from html.parser import HTMLParser
from itertools import takewhile, zip_longest
from typing import NamedTuple

from adaptmt.data.formats.document import MAX_DEPTH, Numbered, Original, Translate
from adaptmt.data.formats.inline import Code, Kind, Piece, Pieces, joined, translated
from adaptmt.data.formats.unit import Sides
from adaptmt.data.locales import closest
from adaptmt.data.spans import CODE_ELEMENTS, VOID_ELEMENTS, replaced
from adaptmt.data.user_file import UserFile
from adaptmt.errors import require

DECLARATION = rb"""(?i)<meta[^>]+charset\s*=\s*["']?([\w.:-]+)"""
INLINE = {"a", "abbr", "b", "bdi", "bdo", "big", "br", "cite", "code", "data", "del", "dfn", "em"}
INLINE |= {"font", "i", "img", "input", "ins", "kbd", "mark", "math", "q", "s", "samp", "small"}
INLINE |= {"span", "strike", "strong", "sub", "sup", "svg", "time", "tt", "u", "var", "wbr"}
UNTRANSLATED = CODE_ELEMENTS | {"math", "svg", "textarea"}
VOID = VOID_ELEMENTS | {"base", "source", "track", "param"}
ENDED_BY_THE_NEXT = {"p", "li", "dt", "dd", "td", "th", "tr", "option"}
ATTRIBUTES = {"alt", "title", "placeholder", "label", "abbr", "summary"}
ATTRIBUTES |= {f"aria-{each}" for each in ("label", "description", "placeholder", "valuetext")}
_READ_META = re.compile(r"(?:og:|twitter:)?(?:description|title|keywords|image:alt)", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\s([^\s/>=]+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)""")
_SPACES = re.compile(r"[ \t\r\n\f]+")


class Event(NamedTuple):
    start: int
    kind: str  # start, end, void, text or other
    name: str = ""
    attributes: dict[str, str | None] = {}  # noqa: RUF012


class _Events(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.found: list[Event] = []
        self._lines = [0, *(each.end() for each in re.finditer("\n", text))]
        self.feed(text)
        self.close()
        self.found.append(Event(len(text), "other"))

    def _add(self, kind: str, name: str = "", attributes: object = ()) -> None:
        line, column = self.getpos()
        self.found.append(Event(self._lines[line - 1] + column, kind, name, dict(attributes)))  # type: ignore[call-overload]

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._add("void" if tag in VOID else "start", tag, attrs)

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self._add("void", tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self._add("end", tag)

    def handle_data(self, data: str) -> None:
        self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("comment")

    def handle_decl(self, decl: str) -> None:
        self._add("other")

    handle_pi = unknown_decl = handle_comment


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    original = Original(file, DECLARATION)
    page = Page(original, sides, translate)
    return original.saved(page.translated(0, len(original.text)), has_references=True)


@dataclass(frozen=True)
class Page:
    original: Numbered
    sides: Sides
    translate: Translate

    def translated(self, start: int, end: int) -> str:
        """Return this part of the file, translated."""
        text, parts, run, place_of_run = self.original.text[start:end], [], list[Piece](), ""
        for event, source in self._units(text, start):
            place = self.original.place(start + event.start)
            if event.kind in ("start", "void"):
                source = self.with_attributes(source, event, place)
            if event.kind == "text":
                blank = len(source) - len(source.lstrip())
                place_of_run = place_of_run or (
                    source.strip() and self.original.place(start + event.start + blank)
                )
                run.append(source)
            # A custom element is a part of any sentence that has begun.
            elif (
                event.name in INLINE
                or event.kind == "comment"
                or ("-" in event.name and place_of_run)
            ):
                run.append(Code(_kind_of(event), source, event.name))
            else:
                parts += [self._run(run, place_of_run), source]
                run, place_of_run = [], ""
        return "".join(parts)

    def with_attributes(self, tag: str, event: Event, place: str) -> str:
        names, given, changes = set(ATTRIBUTES), event.attributes, []
        if event.name == "input" and given.get("type") in ("submit", "button", "reset"):
            names.add("value")
        if event.name == "meta" and _READ_META.fullmatch(
            given.get("name") or given.get("property") or ""
        ):
            names.add("content")
        for found in _ATTRIBUTE.finditer(tag):
            name, value = found[1].lower(), found[2][1:-1] if found[2][0] in "'\"" else found[2]
            written = value
            if name in ("lang", "xml:lang") and closest(self.sides.src, [value.partition("-")[0]]):
                written = self.sides.tgt.replace("_", "-")
            elif name in names:
                written = self._run([value], f"{place}, {name}")
            if written != value:
                quote = found[2][0] if found[2][0] in "'\"" else '"'
                written = written.replace(quote, "&quot;" if quote == '"' else "&#39;")
                changes.append((*found.span(2), quote + written + quote))
        return replaced(tag, changes)

    def _units(self, text: str, offset: int) -> Iterator[tuple[Event, str]]:
        """Yield each event with its source. An element that is not translated is one, `whole`."""
        opened, kept, depth = list[str](), None, 0
        events = _Events(text).found
        for event, following in zip_longest(events, events[1:]):
            unclosed = takewhile(ENDED_BY_THE_NEXT.__contains__, reversed(opened))
            if event.name in {"start": unclosed, "end": opened}.get(event.kind, ()):
                del opened[len(opened) - 1 - opened[::-1].index(event.name) :]
            end = following.start if following else len(text)
            if kept and (len(opened) <= depth or not following):
                is_its_own = event.kind == "end" and event.name == kept.name
                yield kept, text[kept.start : end if is_its_own else event.start]
                kept = None
                if is_its_own:
                    continue
            if not kept and _is_kept(event):
                kept, depth = event._replace(kind="whole"), len(opened)
            elif not kept:
                yield event, text[event.start : end]
            opened += [event.name] * (event.kind == "start")
            place = f"{self.original.name}, {self.original.place(offset + event.start)}"
            require(
                len(opened) <= 2 * MAX_DEPTH,
                f"{place}: nested deeper than the limit of {2 * MAX_DEPTH}.",
            )

    def _run(self, sources: Pieces, place: str) -> str:
        """Translate text with its inline tags. Its pieces are as the page spells them."""
        whole, pieces = joined(sources), list[Piece]()
        for each in _apart_if_links(sources):
            pieces.append(_SPACES.sub(" ", unescape(each)) if isinstance(each, str) else each)
        if (found := translated(pieces, self.translate, place)) is None:
            return whole
        body = joined(found, escaper("".join(x for x in sources if isinstance(x, str))))
        return whole.replace(whole.strip(" \t\r\n"), body.strip(" \t\r\n"), 1)


def escaper(source: str) -> Callable[[str], str]:
    """A character keeps its spelling in the source. `<` and `&` are escaped where they must be."""
    spellings = {unescape(each): each for each in re.findall(r"&#?\w+;", source)}
    table = str.maketrans({k: x for k, x in spellings.items() if len(k) == 1 and k not in "&<"})
    signs = (
        "&" if "&" in spellings else r"&(?=[\w#])",
        "<" if "<" in spellings else r"<(?=[\w/!?]|$)",
    )
    return lambda text: re.sub(signs[1], "&lt;", re.sub(signs[0], "&amp;", text).translate(table))


def _is_kept(event: Event) -> bool:
    given = event.attributes
    is_marked = (
        given.get("translate") == "no" or "notranslate" in (given.get("class") or "").split()
    )
    return event.kind in ("start", "void") and (event.name in UNTRANSLATED or is_marked)


def _kind_of(event: Event) -> Kind:
    if event.kind == "void":
        return {"br": Kind.BREAK, "wbr": Kind.MARK}.get(event.name, Kind.EMPTY)
    whole = Kind.EMPTY if event.name == "svg" else Kind.VARIABLE
    return {"start": Kind.OPEN, "end": Kind.CLOSE, "whole": whole}.get(event.kind, Kind.MARK)


def _apart_if_links(pieces: Pieces) -> Pieces:
    """Links with no words between them are a menu, and no sentence."""
    depth, found = 0, list[Piece]()
    for piece in pieces:
        if isinstance(piece, Code):
            is_a_link = piece.key == "a"
            depth += is_a_link * {Kind.OPEN: 1, Kind.CLOSE: -1}.get(piece.kind, 0)
            found += [piece, Code(Kind.DIVIDER, "")] if is_a_link and not depth else [piece]
        elif depth or not any(map(str.isalpha, unescape(piece))):
            found.append(piece if depth else Code(Kind.DIVIDER, piece))
        else:
            return pieces
    return found
