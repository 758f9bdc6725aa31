"""Language codes, which files and models spell in many ways."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from adaptmt.errors import require

TAG = re.compile(r"[a-z]{2,3}([-_][a-z0-9]{1,8})*", re.IGNORECASE)
# Scripts without spaces have no words to count, so their characters stand in.
UNSPACED_LETTERS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"


def plain(code: str) -> str:
    """Return the shortest code of the language alone, without region or script."""
    language = re.split(r"[-_]", code.lower())[0]
    if len(language) != 3 or not language.isalpha():
        return language
    import langcodes  # most codes do not need it, and it is slow to import

    return langcodes.standardize_tag(language, macro=True).split("-")[0]


def script(code: str) -> str | None:
    import langcodes

    return langcodes.get(code).maximize().script if langcodes.tag_is_valid(code) else None


def region(code: str) -> str | None:
    import langcodes

    return langcodes.get(code).territory if langcodes.tag_is_valid(code) else None


@cache
def locale_of(code: str) -> Any:
    """Return what Unicode's CLDR knows of a language, or None."""
    from babel import Locale, localedata

    return Locale(plain(code)) if localedata.exists(plain(code)) else None


@cache
def english_name(code: str) -> str:
    """Return a name such as `Portuguese (Brazil)`. A script is named if it is not the usual one."""
    import langcodes

    english = locale_of("en")
    is_known = langcodes.tag_is_valid(code) and plain(code) in english.languages
    require(is_known, f"{code!r} is no language code. Use one such as de or pt-BR.")
    unusual = english.scripts.get(script(code)) if script(code) != script(plain(code)) else None
    details = ", ".join(filter(None, (unusual, english.territories.get(region(code)))))
    return english.languages[plain(code)] + f" ({details})" * bool(details)


def is_language(code: str) -> bool:
    """Tell `fr` and `pt-BR` from `bak` and `txt`, some of which ISO 639-3 has too."""
    import langcodes

    return bool(TAG.fullmatch(code)) and langcodes.tag_is_valid(code) and len(plain(code)) == 2


def closest(code: str, labels: Iterable[str]) -> list[str]:
    """Return the labels nearest to `code`. `de` takes `DE` and `de-AT`, but `de-DE` no `de-AT`."""
    ranks = {label: rank for label in labels if (rank := _distance(code, label)) is not None}
    return [label for label, rank in ranks.items() if rank == min(ranks.values())]


@lru_cache(maxsize=4096)
def _distance(code: str, label: str) -> int | None:
    if code == label:
        return 0
    if not TAG.fullmatch(label) or plain(code) != plain(label):
        return None
    ours, theirs = (re.split(r"[-_]", each.lower())[1:] for each in (code, label))
    if ours == theirs:
        return 1
    if not ours or not theirs:
        return 2
    regions = {part for part in ours + theirs if len(part) in (2, 3)}
    return 2 if len(regions) < 2 and script(code) == script(label) else None
