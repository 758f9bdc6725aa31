"""Markdown, as CommonMark with GitHub's tables. Only the text of its blocks is rewritten."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from adaptmt.data.formats.document import Original, Translate
from adaptmt.data.formats.html_pages import Page
from adaptmt.data.formats.inline import Code, Kind, Piece, Pieces, joined, translated
from adaptmt.data.formats.unit import Sides
from adaptmt.data.spans import blanked, markup_in, replaced
from adaptmt.data.user_file import UserFile

EMPHASIS = "em", "strong", "s"
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)\s*?\n.*?\n(?:\1|\.\.\.)[ \t]*(?=\r?\n|\Z)", re.DOTALL)
# What other dialects add: footnotes, alerts, tasks, heading ids, directives and emoji.
_EXTENSION = re.compile(
    r"(\[\^[^\]\s]+\]:?|\[![A-Za-z]+\]|\A\[[ xX]\]|\{[#.:][^{}]*\}"
    r"|\A(?::::|!!!).*|(?<!\S):[a-z_]+:)"
)
_BEGINS_A_BLOCK = re.compile(r"(?m)^(\d+(?=[.)](?: |$))|(?=[-+*#]+(?: |$)|>|=+$|~~~))")
_SPECIAL = re.compile(r"[\\`*_\[\]<~&]")

Rule = Callable[[StateInline, bool], bool]


def _recording(rule: Rule) -> Rule:
    """Make a rule note its source in its last token, since tokens say nothing of their place."""

    def recorded(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if (matches := rule(state, silent)) and len(state.tokens) > count:
            source = state.tokens[-1].meta["source"] = state.src[start : state.pos]
            if source.startswith(("[", "![")):
                end = state.md.helpers.parseLinkLabel(state, start + source.index("["), False)
                state.tokens[-1].meta["label"] = source[source.index("[") + 1 : end - start]
        return matches

    return recorded


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("text_join")
    for name in ("link", "image", "autolink", "backticks"):
        parser.inline.ruler.at(name, _recording(getattr(rules_inline, name.removesuffix("s"))))
    return parser


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    original, changes, environment = Original(file), [], dict[str, object]()
    text, page = original.text, Page(original, sides, translate)
    starts = [0, *(each.end() for each in re.finditer(r"\r\n?|\n", text)), len(text)]
    tokens = _parser().parse(
        _FRONT_MATTER.sub(lambda x: "\n" * x[0].count("\n"), text), environment
    )
    position = 0
    for number, token in enumerate(tokens):
        if token.type == "html_block" and token.map and not token.level:
            start, end = (starts[each] for each in token.map)
            changes.append((start, end, page.translated(start, end)))
        if (
            token.type != "inline"
            or not (token.map and token.content)
            or token.content.startswith("$$")
        ):
            continue
        is_a_cell = tokens[number - 1].tag in ("th", "td")
        lines = [
            x.strip() for x in token.content.replace("|", "\\|" if is_a_cell else "|").split("\n")
        ]
        first, last = token.map[0], token.map[0] + len(lines) - 1
        if is_a_cell:
            start = text.find(lines[0], max(position, starts[first]), starts[first + 1])
        else:
            start = text.rfind(lines[0], starts[first], starts[first + 1])
        at = text.rfind(lines[-1], starts[last], starts[last + 1]) if last > first else start
        position = at + len(lines[-1])
        written = _Inline(token, environment, translate, original.place(start)).translated()
        if written is not None and min(start, at) >= 0:
            written = written.replace("|", "\\|") if is_a_cell else written
            indentation = text[starts[last] : at] * (last > first)
            changes.append(
                (start, position, written.replace("\n", original.line_end + indentation))
            )
    return original.saved(replaced(text, changes))


class _Inline:
    def __init__(self, token: Token, environment: dict, translate: Translate, place: str) -> None:
        self._source, self._children = token.content, token.children or []
        self._environment, self._translate, self._place = environment, translate, place
        self._has_changed = False

    def translated(self) -> str | None:
        pieces = list(self._pieces())
        found = translated(pieces, self._translate, self._place, lambda x: bool(self._written(x)))
        return self._written(found or pieces) if found or self._has_changed else None

    def _pieces(self) -> Iterator[Piece]:
        children = self._children
        for number, token in enumerate(children):
            source, previous = token.meta.get("source"), children[number - 1]
            if token.info == "auto" or (
                token.type == "text" and previous.type == "link_open" and previous.info == "auto"
            ):
                yield from [Code(Kind.VARIABLE, source)] * (token.type == "link_close")
            elif token.type == "text":
                parts = enumerate(_EXTENSION.split(token.content))
                yield from (Code(Kind.MARK, part) if n % 2 else part for n, part in parts)
            elif token.type in ("text_special", "html_inline"):  # the pipeline knows HTML's tags
                yield " ".join(token.content.split("\n"))
            elif token.type == "softbreak":
                yield (
                    Code(Kind.DIVIDER, "\n")
                    if _ends_a_line(previous, children[number + 1 :][:1])
                    else " "
                )
            elif token.type == "hardbreak":
                yield Code(Kind.BREAK, "\\\n" if "\\\n" in self._source else "  \n")
            elif token.type == "code_inline":
                yield Code(Kind.VARIABLE, source)
            elif token.type == "image":
                alt = _Inline(
                    token, self._environment, self._translate, f"{self._place}, alt"
                ).translated()
                self._has_changed |= alt is not None
                yield Code(Kind.EMPTY, source if alt is None else f"![{alt}{_after_label(token)}")
            elif token.type == "link_close":
                yield Code(Kind.CLOSE, _after_label(token), token.tag)
            else:
                yield Code(
                    Kind.OPEN if token.nesting > 0 else Kind.CLOSE, token.markup or "[", token.tag
                )

    def _written(self, pieces: Pieces) -> str | None:
        """Return the plainest spelling that parses to the same elements as the source."""
        specials = (x for x in self._children if x.type == "text_special" and len(x.content) == 1)
        table = str.maketrans({each.content: each.markup for each in specials})

        def with_every_escape(text: str) -> str:
            tags = [each for each in markup_in(text) if each.text in self._source]
            signs = _SPECIAL.finditer(blanked(text, tags))
            return replaced(text, ((*each.span(), f"\\{each[0]}") for each in signs))

        for escape in (lambda text: text.translate(table), with_every_escape):
            for spelling in (pieces, _in_asterisks(pieces), _in_html(pieces)):
                text = _BEGINS_A_BLOCK.sub(r"\1\\", joined(spelling, escape))
                text = re.sub(
                    r"(\[[^][]+\])\1", lambda x: x[0] if x[0] in self._source else x[1], text
                )
                (parsed,) = _parser().parseInline(text, self._environment)
                if _elements(parsed.children or []) == _elements(self._children):
                    return text
        return None


def _after_label(token: Token) -> str:
    """A link that was known by its text must name that, once the text is translated."""
    label = token.meta["label"]
    rest = token.meta["source"].removeprefix("!")[len(label) + 1 :]
    return f"][{label}]" if rest in ("]", "][]") else rest


def _ends_a_line(before: Token, after: Sequence[Token]) -> bool:
    """A line break stays between sentences, around images and beside other dialects' marks."""
    following = after[0].content if after else ""
    is_marked = _EXTENSION.fullmatch(before.content) or _EXTENSION.match(following)
    is_ended = before.content.endswith((".", "!", "?", ":")) and not following[:1].islower()
    return bool(is_marked or is_ended or "![" in before.meta.get("source", ""))


def _respelt(pieces: Pieces, spelling: Callable[[Code], str]) -> Pieces:
    return [
        x._replace(value=spelling(x)) if isinstance(x, Code) and x.key in EMPHASIS else x
        for x in pieces
    ]


def _in_asterisks(pieces: Pieces) -> Pieces:
    """Underscores mark nothing inside a word, and so nothing in Chinese."""
    return _respelt(pieces, lambda code: code.value.replace("_", "*"))


def _in_html(pieces: Pieces) -> Pieces:
    """Nor do asterisks between a letter and a punctuation mark."""
    return _respelt(pieces, lambda code: f"<{'/' * (code.kind is Kind.CLOSE)}{code.key}>")


def _elements(tokens: Sequence[Token]) -> list[str]:
    """Return the tags that they become, without their order."""
    tags = (
        x.content if x.type == "html_inline" else f"<{'/' * (x.nesting < 0)}{x.tag}>"
        for x in tokens
        if x.type != "softbreak"
    )
    return sorted(" ".join(each.split()) for each in tags if each != "<>")
