"""The numbers that a translation has lost or made up.

Languages write one number in many ways: 1,500.5 and 1 500,5, 3 and three, 3 and March, 3 pm and 15.
So a number has several readings, and is accounted for if the other side has any of them. Number
words, months and words such as "million" come from Unicode's CLDR.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from adaptmt.data.locales import locale_of, plain

# Such as 1,500.5 or 4.2.1. A space or a colon may also lie inside a number, or between two.
_NUMERAL = re.compile(r"(?:(?<![^\s(])\.)?\d+(?:[.,'\u2019\u066b\u066c]\d+)*")
_JOINT = re.compile(r"[.,]? |:| ?h ?")
_AFTERNOON = re.compile(r"(?::\d\d)? ?p\.?m\b", re.IGNORECASE)
_ROMAN = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_SPACED_LETTER, _SOFT_HYPHEN = r"[A-Za-z\u00c0-\u052f]", "\u00ad"  # Latin, Greek and Cyrillic
MOST_JOINED, MOST_DIGITS = 4, 15  # a longer number is only compared as it is written

Reading = tuple[str, ...]  # groups of digits: a whole number, one with a fraction, or a date


def unmatched_numbers(source: str, translation: str, src: str, tgt: str) -> list[str]:
    """Return the source's numbers that the translation lacks, and then those that it adds."""
    first, second = _Text(source, src), _Text(translation, tgt)
    if {*first.numerals} == {*second.numerals}:
        return []
    return [*first.missing_from(second), *second.missing_from(first)]


class _Text:
    def __init__(self, text: str, language: str) -> None:
        self._text, self._language = unicodedata.normalize("NFKC", text), plain(language)
        self._found = list(_NUMERAL.finditer(self._text))
        self.numerals = [each[0] for each in self._found]

    def missing_from(self, other: "_Text") -> list[str]:
        written = {reading for _, reading in other._readings()}
        written |= {(group,) for each in other.numerals for group in _fields(each)}

        @cache
        def is_there(reading: Reading) -> bool:
            return reading in written or (len(reading) == 1 and other._spells(reading[0]))

        matched = {x for places, reading in self._readings() if is_there(reading) for x in places}
        return [
            numeral
            for place, numeral in enumerate(self.numerals)
            if place not in matched
            and not (_fields(numeral) and all(is_there((x,)) for x in _fields(numeral)))
            and not self._text.endswith(":00", 0, self._found[place].end())
        ]

    def _readings(self) -> Iterator[tuple[range, Reading]]:
        """Yield those of each numeral and of each run that may be one number, with its places."""
        for first, start in enumerate(self._found):
            groups = list[str]()
            for last, end in enumerate(self._found[first : first + MOST_JOINED], first):
                if groups and not _JOINT.fullmatch(
                    self._text, self._found[last - 1].end(), end.start()
                ):
                    break
                groups += _groups(end[0])
                values = list(_values(groups))
                scaled = (x * y for x in values for y in self._scales_at(end.end()))
                readings = [(_trimmed(groups[0]), *groups[1:]), *map(_read, chain(values, scaled))]
                if end is start and _AFTERNOON.match(self._text, end.end()):
                    readings += [_read(each + 12) for each in values]
                yield from ((range(first, last + 1), each) for each in readings)

    def _scales_at(self, position: int) -> list[int]:
        scales = _scales(self._language).items()
        rest = self._text[position : position + 20].lstrip()
        return [
            scale for word, scale in scales if re.match(rf"{re.escape(word)}(?![a-z]{{3}})", rest)
        ]

    def _spells(self, digits: str) -> bool:
        if len(digits) > MOST_DIGITS:
            return False
        return any(each.search(self._text) for each in _spellings(int(digits), self._language))


def _groups(numeral: str) -> list[str]:
    whole = f"0{numeral}" if numeral[0] == "." else numeral
    return ["".join(str(int(x)) for x in group) for group in re.findall(r"\d+", whole)]


def _trimmed(digits: str) -> str:
    return digits.lstrip("0") or "0"


def _fields(numeral: str) -> list[str]:
    """Return the day, month and year of what may be a date, which a translation may reorder."""
    groups = _groups(numeral)
    has_year = len(groups) == 3 and (len(groups[0]) == 4 or len(groups[2]) in (2, 4))
    return [*map(_trimmed, groups)] if has_year and not any(_values(groups)) else []


def _values(groups: Sequence[str]) -> Iterator[Decimal]:
    """Yield the groups as a whole number, and as one whose last group is its fraction."""
    for whole, fraction in ((groups, "0"), (groups[:-1], groups[-1])):
        in_thousands = len(whole) == 1 or (
            len(whole) > 1
            and len(whole[-1]) == 3
            and whole[0][0] != "0"
            and all(len(each) in (2, 3) for each in whole[1:])  # India has groups of two
        )
        if in_thousands and sum(map(len, groups)) <= MOST_DIGITS:
            yield Decimal(f"{''.join(whole)}.{fraction}")


def _read(value: Decimal) -> Reading:
    return tuple(f"{value.normalize():f}".split("."))


@lru_cache(maxsize=4096)
def _spellings(number: int, language: str) -> list[re.Pattern[str]]:
    """A number word may begin a longer one, as in "threefold". A month or "IV" stands alone."""
    from unicode_rbnf.engine import FormatPurpose, RbnfError

    words, names = set[str](), set[str]()
    if speller := _speller(language):
        for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL):
            with suppress(RbnfError, ValueError):
                words.update(speller.format_number(number, purpose).text_by_ruleset.values())
    if locale := locale_of(language):
        months = (x[width] for x in locale.months.values() for width in ("wide", "abbreviated"))
        names.update(each[number].rstrip(".") for each in months if number in each)
    if 0 < number < 40:
        roman = "X" * (number // 10) + _ROMAN[number % 10]
        names |= {roman, f"{roman}e"}  # French writes ordinals so
    patterns = [f"(?i:{re.escape(each.replace(_SOFT_HYPHEN, ''))})" for each in words if each]
    patterns += [rf"{re.escape(x)}\b" for name in names for x in (name, name.upper())]
    return [re.compile(rf"(?<!{_SPACED_LETTER}){each}") for each in patterns]


@cache
def _scales(language: str) -> dict[str, int]:
    """Return what each word such as "million" multiplies by."""
    formats = locale.compact_decimal_formats.values() if (locale := locale_of(language)) else ()
    patterns = (x for by_plural in formats for each in by_plural.values() for x in each.items())
    return {
        word: int(size) // 10 ** (pattern.pattern.count("0") - 1)
        for size, pattern in patterns
        if "0" in pattern.pattern and (word := pattern.suffix[0].strip())
    }


@cache
def _speller(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    is_known = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if is_known else None
