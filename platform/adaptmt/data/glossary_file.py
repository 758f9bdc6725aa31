"""Reading and writing a glossary's terms."""

import logging
from collections.abc import Iterable
from pathlib import Path

from adaptmt.data.formats.reading import GLOSSARY_READERS, stem_and_ending, units_of
from adaptmt.data.formats.unit import UNTRANSLATABLE, Sides
from adaptmt.data.remote import fetched_data
from adaptmt.data.text import Bitext, Pair
from adaptmt.data.user_file import ENCODING_ADVICE, UserFile
from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.files import read_json_lines, write_json_lines
from adaptmt.storage.location import Location

MAX_TERMS, MAX_TERM_CHARACTERS = 1_000_000, 300

log = logging.getLogger(__name__)


def read_glossary(location: Path | Location, src: str, tgt: str) -> Bitext:
    """A term that is not to be translated is returned with itself as its translation."""
    try:
        return _read(UserFile(fetched_data(location)), src, tgt)
    except AdaptmtError as error:
        # The encoding that a user names is that of other files, and could garble this one.
        raise AdaptmtError(str(error).replace(ENCODING_ADVICE, "Save it as UTF-8.")) from None


def _read(file: UserFile, src: str, tgt: str) -> Bitext:
    terms, left_out = dict[Pair, None](), []
    require(
        stem_and_ending(file.path)[1].lower() in GLOSSARY_READERS,
        f"{file}: a glossary's name ends in one of {', '.join(GLOSSARY_READERS)}.",
    )
    for line, source, target, flaw in units_of((file,), Sides(src, tgt), are_terms=True):
        require(
            max(len(source), len(target)) <= MAX_TERM_CHARACTERS,
            f"{file}, line {line}: a term has at most {MAX_TERM_CHARACTERS} characters.",
        )
        if source and flaw in (None, UNTRANSLATABLE):
            terms[source, source if flaw else target] = None
        else:
            left_out.append(f"line {line}, {flaw}")
        require(len(terms) <= MAX_TERMS, f"{file}: has more than the limit of {MAX_TERMS:,} terms.")
    require(bool(terms), f"{file} holds no terms of {src} and {tgt}.")
    if left_out:
        log.warning(
            "%s: left out %d of its entries, the first at %s", file, len(left_out), left_out[0]
        )
    return Bitext.of(terms)


def write_terms(path: Path, terms: Iterable[Pair]) -> None:
    """Write the terms as an output or an export keeps them."""
    write_json_lines(path, ({"src": source, "tgt": target} for source, target in terms))


def stored_terms(path: Path) -> tuple[Pair, ...]:
    return tuple((row["src"], row["tgt"]) for row in read_json_lines(path))
