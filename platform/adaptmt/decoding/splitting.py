"""Cutting text that is too long into pieces."""

import re
from collections.abc import Callable, Sequence

# Places to cut at, best first: after a sentence, after a word, and after any character.
BREAKS = [re.compile(each) for each in (r"(?<=[.!?])\s|(?<=\u3002).", r"\s(?=\S)", r"(?s)(?<=.).")]
BETWEEN_WORDS = BREAKS[:2]


def halved(
    text: str, fits: Callable[[str], bool], breaks: Sequence[re.Pattern] = BREAKS
) -> list[str]:
    """Halve a text until each piece fits or has no break left. The pieces join up to the text."""
    found = ([match.start() for match in each.finditer(text, 1)] for each in breaks)
    if fits(text) or not (cuts := next(filter(None, found), None)):
        return [text]
    cut = min(cuts, key=lambda position: abs(position - len(text) // 2))
    return [*halved(text[:cut], fits, breaks), *halved(text[cut:], fits, breaks)]
