"""Gettext catalogues. The libraries for them rewrap every entry that they write."""

import gettext
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from babel.core import UnknownLocaleError
from babel.messages.plurals import get_plural

from adaptmt.data.formats.document import Original, Translate
from adaptmt.data.formats.inline import Code, Kind, Pieces, joined, translated_text
from adaptmt.data.formats.unit import UNFINISHED, Sides, Unit, lacking
from adaptmt.data.locales import TAG, plain
from adaptmt.data.plurals import numbers_by_form, source_of_form
from adaptmt.data.spans import markup_in, replaced
from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError, require

DECLARATION = rb'"Content-Type:[^"]*charset=(?!CHARSET)([\w.:-]+)'
ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_ESCAPED = str.maketrans({character: f"\\{letter}" for letter, character in ESCAPES.items()})
_TOKEN = re.compile(
    r'[\s\ufeff]*+(?:(?P<comment>#[^\r\n]*)|(?P<text>"(?:[^"\\\n]++|\\.)*+")'
    r"|(?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\s*\[\s*\d+\s*\])?|domain)|(?P<other>.))"
)
_PRINTF = re.compile(
    r"%(?:\d+\$|\(\w+\))?[-+#0']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|[Ljqtz])?"
    r"(?:[a-zA-Z@%]|<PRI\w+>)"
)
_HAS_PRINTF = re.compile(
    r"(?<![\w-])(?:c|objc|python|php|perl|javascript|awk|lua|gcc-internal)-format"
)

Change = tuple[int, int, str]


class Field(NamedTuple):
    text: str
    start: int  # of its keyword
    end: int


@dataclass
class Entry:
    fields: dict[str, Field] = field(default_factory=dict)
    comments: list[re.Match[str]] = field(default_factory=list)

    def __getitem__(self, keyword: str) -> str:
        return self.fields[keyword].text if keyword in self.fields else ""

    @property
    def targets(self) -> list[Field]:
        return [each for keyword, each in self.fields.items() if keyword.startswith("msgstr")]

    @property
    def flags(self) -> str:
        return " ".join(each["comment"] for each in self.comments if each["comment"][:2] == "#,")


class Catalogue:
    def __init__(self, file: UserFile) -> None:
        self.original = Original(file, DECLARATION)
        entries = list(_entries(self.original))
        self.header = next((x for x in entries if not (x["msgid"] or "msgctxt" in x.fields)), None)
        self.entries = [each for each in entries if each["msgid"]]
        lines = (self.header["msgstr"] if self.header else "").split("\n")
        self.stated = {
            x.strip(): y.strip() for x, _, y in (each.partition(":") for each in lines) if x
        }
        # As in sr@latin.
        codes = (
            self.stated.get(x, "").partition("@")[0] for x in ("X-Source-Language", "Language")
        )
        self.source, self.target = (each if TAG.fullmatch(each) else None for each in codes)

    def forms(self, language: str) -> tuple[str, list[list[int]]]:
        """Return the rule, which is its own or else the language's, and each form's numbers."""
        rule = self.stated.get("Plural-Forms", "")
        if not re.search(r"nplurals\s*=\s*\d", rule):
            try:
                rule = str(get_plural(plain(language)))
            except UnknownLocaleError, ValueError:
                rule = str(get_plural("en"))
        try:
            count, expression = re.findall(r"nplurals\s*=\s*(\d)\b.*?plural\s*=([^;]+)", rule)[0]
            numbers = numbers_by_form(gettext.c2py(expression.strip()))
        except ArithmeticError, IndexError, ValueError:
            raise AdaptmtError(f"{self.original.file}: its Plural-Forms cannot be read.") from None
        return rule, [numbers.get(form, []) for form in range(int(count) or 1)]


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    catalogue = Catalogue(file)
    if (is_reversed := sides.is_reverse_of(catalogue.source, catalogue.target, str(file))) is None:
        raise lacking(str(file), sides, [catalogue.source or "", catalogue.target or ""])
    forms: list[list[int]] = []
    for entry in catalogue.entries:
        pairs = [(entry["msgid"], entry["msgstr"])]
        if "msgid_plural" in entry.fields:
            forms = forms or catalogue.forms(sides.src if is_reversed else sides.tgt)[1]
            one, five = (next((i for i, x in enumerate(forms) if n in x), 0) for n in (1, 5))
            # A form that serves both is written for the plural.
            wanted = {one: "msgid"} | {five: "msgid_plural"}
            pairs = [(entry[keyword], entry[f"msgstr[{x}]"]) for x, keyword in wanted.items()]
        line = catalogue.original.line_of(entry.fields["msgid"].start)
        for source, target in (each[::-1] if is_reversed else each for each in pairs):
            yield Unit(line, source, target, UNFINISHED if "fuzzy" in entry.flags else None)


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    catalogue, changes = Catalogue(file), list[Change]()
    original, stated = catalogue.original, catalogue.stated
    is_begun = any(x.text for each in catalogue.entries for x in each.targets)
    if not is_begun and sides.is_reverse_of(None, catalogue.target, str(file)) is not False:
        catalogue.target = stated["Plural-Forms"] = ""  # a template, which says what its own are
    require(
        sides.is_reverse_of(catalogue.source, catalogue.target, str(file)) is False,
        f"{file} is for {catalogue.source or 'any language'} to {catalogue.target or 'any other'}, "
        f"not {sides.src} to {sides.tgt}.",
    )
    rule, forms = catalogue.forms(sides.tgt)
    for entry in catalogue.entries:
        if not any(each.text for each in entry.targets):
            changes += _filled(entry, forms, original, translate)
    wanted = {} if catalogue.target else {"Language": sides.tgt.replace("-", "_")}
    if any("msgid_plural" in each.fields for each in catalogue.entries) or stated.get(
        "Plural-Forms"
    ):
        wanted["Plural-Forms"] = rule
    is_held = original.can_hold("".join(each[2] for each in changes))
    if not (is_held and re.search(r"charset=(?!CHARSET)", stated.get("Content-Type", ""))):
        wanted["Content-Type"], original.encoding = "text/plain; charset=UTF-8", "utf-8"
    if changes and stated | wanted != stated:
        changes.append(_header(catalogue, stated | wanted))
    return original.saved(replaced(original.text, sorted(changes)))


def _filled(
    entry: Entry, forms: list[list[int]], original: Original, translate: Translate
) -> list[Change]:
    place, end = original.place(entry.fields["msgid"].start), original.line_end
    has_printf = bool(_HAS_PRINTF.search(entry.flags))
    singular, plural = (_pieces(entry[x], has_printf) for x in ("msgid", "msgid_plural"))
    sources = {"msgstr": singular}
    if "msgid_plural" in entry.fields:
        sources = {
            f"msgstr[{n}]": source_of_form(singular, plural, x, len(forms))
            for n, x in enumerate(forms)
        }

    def translation(pieces: Pieces) -> str:
        def is_sound(text: str) -> bool:
            return not has_printf or _directives(text) == _directives(joined(pieces))

        return translated_text(pieces, translate, place, is_sound)

    written = [_field(keyword, translation(pieces), end) for keyword, pieces in sources.items()]
    changes = [(entry.targets[0].start, entry.targets[-1].end, end.join(written))]
    if "fuzzy" in entry.flags:
        return changes
    if flags := next((x for x in entry.comments if x["comment"].startswith("#,")), None):
        return [*changes, (at := flags.start("comment") + 2, at, " fuzzy,")]
    previous = (x.start("comment") for x in entry.comments if x["comment"].startswith("#|"))
    at = min([*previous, *(each.start for each in entry.fields.values())])
    return [*changes, (at, at, f"#, fuzzy{end}")]


def _pieces(text: str, has_printf: bool) -> Pieces:
    """If the pipeline would not know one directive, it gets all as `%s`, and keeps their order."""
    known, found = "".join(each.text for each in markup_in(text)), _PRINTF.findall(text)
    if not has_printf or all(each in known for each in found):
        return [text]
    parts = enumerate(re.split(f"({_PRINTF.pattern})", text))
    return [Code(Kind.VARIABLE, x, text="%s") if n % 2 and x != "%%" else x for n, x in parts]


def _directives(text: str) -> object:
    """Return what must be the same in a translation, which for some directives is the order."""
    found = _PRINTF.findall(text)
    in_order = [each for each in found if not re.match(r"%(\d+\$|\(|%)", each)]
    return Counter(found), in_order, _PRINTF.sub("", text).count("%")


def _header(catalogue: Catalogue, stated: dict[str, str]) -> Change:
    text, end = (
        "".join(f"{key}: {value}\n" for key, value in stated.items()),
        catalogue.original.line_end,
    )
    if header := catalogue.header:
        return header.targets[0].start, header.targets[0].end, _field("msgstr", text, end)
    return 0, 0, f'msgid ""{end}{_field("msgstr", text, end)}{end}{end}'


def _field(keyword: str, text: str, end: str) -> str:
    lines = [f'"{each.translate(_ESCAPED)}"' for each in re.findall(r"[^\n]*\n|[^\n]+", text)]
    return f"{keyword} " + end.join(lines if len(lines) == 1 else ['""', *lines])


def _entries(original: Original) -> Iterator[Entry]:
    """Obsolete entries are comments. A comment may stand anywhere, and goes with the next entry."""
    entry, keyword, comments = Entry(), "", list[re.Match[str]]()

    def fault(offset: int, cause: str) -> AdaptmtError:
        return AdaptmtError(f"{original.file}, {original.place(offset)}: not valid PO: {cause}.")

    for token in _TOKEN.finditer(original.text.rstrip()):
        if token["comment"]:
            comments.append(token)
            if token["comment"].startswith("#~"):
                comments = []
        elif token["text"] and keyword:
            text, start, _ = entry.fields[keyword]
            entry.fields[keyword] = Field(
                text + _unescaped(token["text"][1:-1]), start, token.end()
            )
        elif token["keyword"]:
            keyword, start = "".join(token["keyword"].split()), token.start("keyword")
            if not keyword.startswith("msgstr") and (entry.targets or "domain" in entry.fields):
                yield from [entry] * bool(entry.targets)
                entry = Entry()
            if keyword in entry.fields or (
                keyword.startswith("msgstr") and "msgid" not in entry.fields
            ):
                raise fault(start, f"{keyword} is out of place")
            entry.comments, comments = entry.comments if entry.fields else comments, []
            entry.fields[keyword] = Field("", start, token.end())
        else:
            is_open = token["other"] == '"'
            raise fault(
                token.end() - 1, "a string does not end" if is_open else "a keyword is missing"
            )
    if entry.fields and not entry.targets:
        raise fault(entry.fields[keyword].start, "an entry has no msgstr")
    yield from [entry] * bool(entry.targets)


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        if found[1] or found[2]:
            return chr(int(found[1], 8) if found[1] else int(found[2], 16))
        return ESCAPES.get(found[3], found[3])

    return re.sub(r"\\(?:([0-7]{1,3})|x([\da-fA-F]{1,2})|(.))", character, text)
