"""What a chat model puts around a translation: the prompt's labels, and quotation marks."""

import re

from adaptmt.data.locales import english_name, locale_of, plain

STEM = 4  # letters
QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d'
_QUOTED = re.compile(f"[{QUOTES}]([^{QUOTES}]*)[{QUOTES}]?(\\W?)")


def without_chatter(output: str, source: str, src: str, tgt: str) -> str:
    """Return the translation alone, if there is one. What the source accounts for stays."""
    if not set(QUOTES) & set(source) and (quoted := _QUOTED.fullmatch(output)):
        inside = quoted[1].strip()
        output = inside + quoted[2] * inside[-1:].isalnum()
    names = "|".join(re.escape(english_name(each)) for each in (src, tgt))
    label = re.match(rf"(?:{names})(?: translation)?: +", output)
    if label and output.count(":") > source.count(":") + source.count("\uff1a"):
        return without_chatter(output[label.end() :], source, src, tgt)
    return "" if _is_about_the_task(output, source, src, tgt) else output


def _is_about_the_task(output: str, source: str, src: str, tgt: str) -> bool:
    """It names both languages, and the source does not have even the stem of either name."""
    if not all(english_name(plain(each)) in output for each in (src, tgt)):
        return False
    own = (locale_of(src) or locale_of("en")).languages
    stems = (own.get(plain(each), "")[:STEM].casefold() for each in (src, tgt))
    return not any(each in source.casefold() for each in stems)
