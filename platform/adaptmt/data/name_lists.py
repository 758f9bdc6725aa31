"""Parallel text that exists for any two languages.

It is lists of the names that Unicode's CLDR gives to countries, languages, months and days.
"""

from adaptmt.data.locales import locale_of


def parallel_names(src: str, tgt: str) -> list[tuple[str, str]]:
    ours, theirs = _names(src), _names(tgt)
    return sorted({(ours[key], theirs[key]) for key in ours.keys() & theirs.keys()})


def _names(language: str) -> dict[tuple[int, object], str]:
    """A language that CLDR lacks gets the English names, which a model can at least copy."""
    locale = locale_of(language)
    if not (locale and locale.territories):
        locale = locale_of("en")
    dates = (each["stand-alone"]["wide"] for each in (locale.months, locale.days))
    tables = enumerate((locale.territories, locale.languages, *dates))
    return {(number, key): name for number, table in tables for key, name in table.items()}
