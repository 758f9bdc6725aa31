"""From a file's ending to the function that translates such a document."""

import re
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from adaptmt.data.compressed import is_compressed
from adaptmt.data.formats.document import Translate
from adaptmt.data.formats.reading import XLIFF
from adaptmt.data.formats.unit import Sides
from adaptmt.data.user_file import BLOCK_BYTES, UserFile

# By name, so that a format's library is imported only when a file needs it.
FORMATS = {
    **dict.fromkeys(["po", "pot"], "po:translate_file"),
    **dict.fromkeys(XLIFF, "xliff:translate_file"),
    **dict.fromkeys(["json", "arb"], "json_strings:translate_file"),
    **dict.fromkeys(["srt", "vtt"], "subtitles:translate_file"),
    **dict.fromkeys(["html", "htm", "xhtml"], "html_pages:translate_file"),
    **dict.fromkeys(["md", "markdown"], "markdown:translate_file"),
    "docx": "docx:translate_file",
    "csv": "delimited:translate_csv",
    "tsv": "delimited:translate_tsv",
    "xlsx": "xlsx:translate_file",
}
XML_ROOTS = {b"resources": "android:translate_file", b"xliff": FORMATS["xlf"]}
_ROOT = re.compile(rb"(?s)(?:[^<]++|<!--.*?-->|<[?!])*+<([\w:]+)")

TranslateFile = Callable[[UserFile, Sides, Translate], bytes]


def ending_of(path: Path) -> str:
    return (path.with_suffix("") if is_compressed(path) else path).suffix[1:].lower()


def format_of(file: UserFile) -> TranslateFile | None:
    """Return None for plain text, which other XML is too."""
    name = FORMATS.get(ending := ending_of(file.path))
    if ending == "xml":
        with file.open() as stream:
            root = _ROOT.match(stream.read(BLOCK_BYTES).replace(b"\0", b""))  # as in UTF-16
        name = XML_ROOTS.get(root[1]) if root else None
    return resolve_name(f"{__package__}.{name}") if name else None
