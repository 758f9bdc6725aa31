"""Finding a translation that says less than its source, or far more.

No word of a translation attends to a part that it leaves out. Aligning costs a fifth of what
decoding does, so only translations that are short or end abruptly are aligned.
"""

from collections.abc import Sequence

from adaptmt.data.locales import plain
from adaptmt.data.text import Pair
from adaptmt.translation.alignment import Aligner, Alignment, overlapping
from adaptmt.translation.segmenting import LONG_CHARACTERS
from adaptmt.translation.words import words_in

# A translation is short below this share of the usual length, less this many characters.
SHORT, SHORT_CHARACTERS = 0.92, 12
LONG, ADDED_CHARACTERS = 1.5, 20  # likewise, for one that is far too long
# Roughly how many characters a language needs for one of English, if that is far from one.
LENGTHS = {"de": 1.15, "fr": 1.15, "es": 1.1, "it": 1.1, "nl": 1.1, "ro": 1.1, "pt": 1.05}
LENGTHS |= {"ar": 0.85, "he": 0.75, "am": 0.7, "ti": 0.7}
LENGTHS |= {"ko": 0.5, "ja": 0.45, "zh": 0.3, "yue": 0.3}
COVERED = 0.3  # the attention that a word needs, summed over the translation's tokens
OMISSION = 3.0  # words. A short one counts as half, since languages differ in their function words
SHORT_WORD = 3
ENDS = ".!?;:,"


def omissions(aligner: Aligner, pairs: Sequence[Pair], src: str, tgt: str) -> dict[str, str]:
    """Return the largest part that was left out, for each source that has one."""

    def is_suspect(source: str, translation: str) -> bool:
        is_short = _length(translation, tgt) < SHORT * _length(source, src) - SHORT_CHARACTERS
        return is_short or (len(source) > LONG_CHARACTERS and _breaks_off(source, translation))

    suspects = [each for each in pairs if is_suspect(*each)]
    found = zip(suspects, aligner.align(suspects), strict=True)
    return {pair[0]: part for pair, each in found if (part := _omission(*pair, each))}


def is_overlong(source: str, translation: str, src: str, tgt: str) -> bool:
    # Names and addresses in ASCII are no shorter for standing in a compact script.
    in_ascii = sum(map(str.isascii, translation))
    whole = _length(translation, tgt)
    mixed = in_ascii + whole * (1 - in_ascii / max(len(translation), 1))
    return min(whole, mixed) > LONG * _length(source, src) + ADDED_CHARACTERS


def _length(text: str, language: str) -> float:
    """Return about how many characters the text would have in English."""
    return len(text) / LENGTHS.get(plain(language), 1.0)


def _omission(source: str, translation: str, alignment: Alignment) -> str:
    """Return the run of words in which the uncovered ones most outnumber the others."""
    attention, total, first = alignment.weights.sum(0), 0.0, 0
    most, found = 0.0, ""
    for start, end in (each for each in words_in(source) if source[each[0]].isalnum()):
        is_covered = attention[overlapping(alignment.source, (start, end))].sum() >= COVERED
        if total <= 0:
            total, first = 0.0, start
        total += (-1 if is_covered else 1) * (1 if end - start > SHORT_WORD else 0.5)
        if total > most:
            most, found = total, source[first:end]
    if most >= OMISSION:
        return found
    # A translation that breaks off has lost its end, however little that is.
    return source[first:] if total > 0 and _breaks_off(source, translation) else ""


def _breaks_off(source: str, translation: str) -> bool:
    is_open = translation[-1].isalnum() or translation[-1] in ",(-"
    return is_open and source[-1] in ENDS and source[-1] != translation[-1]
