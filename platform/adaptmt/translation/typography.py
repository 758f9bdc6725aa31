"""What a sentence has beside its words: tags, capitals, an accelerator, entities, special spaces.

The model gets the sentence without these, and its translation gets them back.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Self

from adaptmt.data.formatting import Formatted, formatted
from adaptmt.data.spans import blanked, markup_in, replaced
from adaptmt.translation.alignment import Alignment
from adaptmt.translation.alphabet import Alphabet
from adaptmt.translation.casing import in_capitals, is_in_capitals
from adaptmt.translation.tagging import with_tags

LONGEST_LABEL = 8  # words, in a text that may have an accelerator

_MARKER = re.compile(r"(?<![&_])[&_](?=[^\W_])")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_NO_BREAK = re.compile(r"(\d*)([\u00a0\u2007\u202f])(?=(\d*))")


class Accelerator(NamedTuple):
    marker: str
    letter: str

    def put_into(self, translation: str) -> str:
        """It keeps its letter if it can. A script without such letters gets it in brackets."""
        bare, letter = blanked(translation, markup_in(translation)), re.escape(self.letter)
        for pattern in (rf"(?i)\b{letter}", f"(?i){letter}", r"[A-Za-z\d]|[\u0370-\u052f]"):
            if found := re.search(pattern, bare):
                return translation[: found.start()] + self.marker + translation[found.start() :]
        end = len(translation.rstrip(".:\u2026\uff1a"))
        return f"{translation[:end]}({self.marker}{self.letter.upper()}){translation[end:]}"


class Plain(NamedTuple):
    source: str
    formatted: Formatted
    accelerator: Accelerator | None

    @classmethod
    def of(cls, source: str, is_a_word: Callable[[str], bool]) -> Self:
        found = formatted(source)
        if (at := _marker_in(text := found.text, is_a_word)) is None:
            return cls(source, found, None)
        marks = [each._replace(at=each.at - (each.at > at)) for each in found.marks]
        found = found._replace(text=text[:at] + text[at + 1 :], marks=marks)
        return cls(source, found, Accelerator(*text[at : at + 2]))

    @property
    def text(self) -> str:
        return self.formatted.text

    def restored(self, translation: str, alignment: Alignment | None, alphabet: Alphabet) -> str:
        """The alignment is needed only if there are tags inside the sentence."""
        opening, text, closing, marks = self.formatted
        if translation == text:
            return self.source
        translation += ":" * (text.endswith(":") and translation[-1:].isalnum())
        if alignment and marks:
            translation = with_tags(
                text, marks, translation, alphabet.spans_in(translation), alignment
            )
        if is_in_capitals(bare := blanked(text, markup_in(text))):
            translation = in_capitals(translation, bare)
        if self.accelerator:
            translation = self.accelerator.put_into(translation)
        return opening + translation + closing


def with_no_break_spaces(source: str, translation: str) -> str:
    """A number that the source tied to the word before or after it is tied so again."""
    for before, space, after in dict.fromkeys(_NO_BREAK.findall(source)):
        if before or after:
            pattern = rf"(?<!\d){before} {after}(?!\d)" if before and after else ""
            pattern = pattern or (rf"(?<!\d){before} (?=\S)" if before else rf" {after}(?!\d)")
            count = len(re.findall(pattern.replace(" ", space), source))
            if len(re.findall(pattern, translation)) <= count:  # or it is unclear which is meant
                translation = re.sub(pattern, before + space + after, translation)
    return translation


def _marker_in(text: str, is_a_word: Callable[[str], bool]) -> int | None:
    """`&File` and `E_xit` have an accelerator, but `R&D`, `_private` and `File_name` have none."""
    if not _MARKER.search(text) or len(text.split()) > LONGEST_LABEL:
        return None
    markers = list(_MARKER.finditer(bare := blanked(text, markup_in(text))))
    if len(markers) != 1 or not bare.strip().replace(markers[0][0], "", 1)[0].isupper():
        return None
    at, marker = markers[0].start(), markers[0][0]
    before, after = re.findall(r"\w*$", bare[:at])[0], re.findall(r"\w*", bare[at + 1 :])[0]
    if not before:
        is_identifier = marker == "_" and (
            bare.count("_") > 1 or (after.islower() and text[-1] == "." and text[-2] != ".")
        )
        return None if is_identifier else at
    return at if after.islower() and (marker == "&" or is_a_word(before + after)) else None


def escaped(translation: str, line: str) -> str:
    """A line that was valid XML stays so, whatever the model wrote for one of its texts."""
    ampersands, brackets = _needs_escaping(line)
    if ampersands:
        translation = _BARE_AMPERSAND.sub("&amp;", translation)
    strays = re.finditer("<", blanked(translation, markup_in(translation))) if brackets else ()
    return replaced(translation, ((*each.span(), "&lt;") for each in strays))


@lru_cache(maxsize=1)  # a line may have thousands of texts
def _needs_escaping(line: str) -> tuple[bool, bool]:
    if not any(each in line for each in ("&amp;", "</", "/>")):
        return False, False
    bare = blanked(line, markup_in(line))
    return "&amp;" in line or not _BARE_AMPERSAND.search(line), "<" not in bare
