"""What a chat model puts around a translation: the prompt's labels, and quotation marks."""

import re

from adaptmt.data.locales import english_name

QUOTES = '"\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d'
_QUOTED = re.compile(f"[{QUOTES}]([^{QUOTES}]*)[{QUOTES}]?(\\W?)")


def without_chatter(output: str, source: str, src: str, tgt: str) -> str:
    """Nothing is taken away that the source could account for."""
    if not set(QUOTES) & set(source) and (quoted := _QUOTED.fullmatch(output)):
        inside = quoted[1].strip()
        output = inside + quoted[2] * inside[-1:].isalnum()
    names = "|".join(re.escape(english_name(each)) for each in (src, tgt))
    label = re.match(rf"(?:{names})(?: translation)?: +", output)
    if label and output.count(":") > source.count(":") + source.count("\uff1a"):
        return without_chatter(output[label.end() :], source, src, tgt)
    return output
