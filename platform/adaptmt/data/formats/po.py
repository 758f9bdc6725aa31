"""Gettext catalogues."""

import re
from collections.abc import Iterator

import polib

from adaptmt.data.formats.unit import UNFINISHED, Sides, Unit, lacking
from adaptmt.data.lines import lines_of
from adaptmt.data.locales import TAG
from adaptmt.data.user_file import MAX_UNSTREAMED_BYTES, UserFile
from adaptmt.errors import AdaptmtError

DECLARATION = rb'"Content-Type:[^"]*charset=(?!CHARSET)([\w.:-]+)'


def read(file: UserFile, sides: Sides) -> Iterator[Unit]:
    # polib would end a line at U+2028 and the like.
    lines = lines_of(file, file.text(MAX_UNSTREAMED_BYTES, DECLARATION))
    text = "".join(" ".join(line.splitlines()) + "\n" for line in lines)
    try:
        catalogue = polib.pofile(text, encoding="utf-8")
    except OSError as error:
        line = re.search(r"line \d+", str(error))
        raise AdaptmtError(f"{file}, {line[0] if line else 'somewhere'}: not valid PO.") from None
    source, target = (_language(catalogue, key) for key in ("X-Source-Language", "Language"))
    if (is_reversed := sides.is_reverse_of(source, target, str(file))) is None:
        raise lacking(str(file), sides, [source or "", target or ""])
    for entry in (each for each in catalogue if not each.obsolete):
        pairs = [(entry.msgid, entry.msgstr)]
        if forms := [text for _, text in sorted(entry.msgstr_plural.items())]:
            pairs = [(entry.msgid, forms[0]), (entry.msgid_plural, forms[min(len(forms) - 1, 1)])]
        for pair in pairs:
            flaw = UNFINISHED if entry.fuzzy else None
            yield Unit(entry.linenum, *(pair[::-1] if is_reversed else pair), flaw)


def _language(catalogue: polib.POFile, key: str) -> str | None:
    code = catalogue.metadata.get(key, "").partition("@")[0]  # as in sr@latin
    return code if TAG.fullmatch(code) else None
