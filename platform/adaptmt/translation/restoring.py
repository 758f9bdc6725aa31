"""Putting a sentence's spans into the model's output: each of them once, and in a valid order."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from adaptmt.data.spans import Span, replaced
from adaptmt.translation.alphabet import Alphabet
from adaptmt.translation.masks import Place, Style, find
from adaptmt.translation.sentence import AFTER, BEFORE, SIDES, Sentence

# Marks for use while the text is tidied. Unicode keeps these for such things.
SPAN, NO_SPACE, SPACE = "\ufdd0", "\ufdd1", "\ufdd2"
DOUBT = 0.25  # of a fault: worth another try, but better than a span placed by position


class Restored(NamedTuple):
    text: str
    guessed: int  # spans that the model did not place, or placed where they cannot stand
    faults: float  # 0 if its output needed no repair


def restored(sentence: Sentence, output: str, style: Style, alphabet: Alphabet) -> Restored:
    if not sentence.spans and ">" not in output:
        return Restored(alphabet.mended(output, sentence.text), 0, 0)
    found, doubts = find(sentence, output, style, alphabet)
    places = sorted(
        found + _by_position(sentence, output, found),
        key=lambda each: (each.start, each.end, each.span.start if each.span else 0),
    )
    places = _in_valid_order(sentence, places)
    guessed = len({each.span for each in set(places) - set(found)})
    made_up = sum(each.span is None for each in places)

    marks = ((x.start, x.end, _mark(sentence, x, style)) for x in places)
    text = alphabet.mended(replaced(output, marks), sentence.text)
    text = re.sub(rf"{SPACE}(?=[.,;:!?)\]])|(?<=[(\[]){SPACE}", "", text).replace(SPACE, " ")
    text = re.sub(rf" ?{NO_SPACE} ?", "", " ".join(text.split()))
    spans = (each.span.text for each in places if each.span)
    text = re.sub(SPAN, lambda _: next(spans), text)
    return Restored(text, guessed, guessed + made_up + DOUBT * doubts)


def _by_position(sentence: Sentence, output: str, found: Sequence[Place]) -> list[Place]:
    """Each missing span goes as far between its neighbours as it was in the source."""
    placed = {each.span: each for each in found if each.span}
    if len(placed) == len(sentence.spans):
        return []
    # Distances are counted in letters, and an anchor is how many lie before it on each side.
    source, target = ([0, *accumulate(map(str.isalnum, x))] for x in (sentence.bare, output))
    starts, ends = _word_edges(output, found)
    places, waiting, before = [], list[Span](), (0, 0)
    for span in [*sentence.spans, None]:
        if span and span not in placed:
            waiting.append(span)
            continue
        after = source[span.start if span else -1], target[placed[span].start if span else -1]
        for each in waiting:
            share = (source[each.start] - before[0]) / max(after[0] - before[0], 1)
            wanted = before[1] + share * max(after[1] - before[1], 0)
            edges = ends if _follows_a_word(sentence, each) else starts
            index = bisect_left(edges, wanted, key=target.__getitem__)
            at = min(edges[max(index - 1, 0) : index + 1], key=lambda x: abs(target[x] - wanted))
            if not source[each.start] or each.end == len(sentence.text):
                at = len(output) if source[each.start] else 0
            places.append(Place(at, at, each))
        if span:
            waiting, before = [], (after[0], target[placed[span].end])
    return places


def _follows_a_word(sentence: Sentence, span: Span) -> bool:
    """Tell whether a span follows a word, or else comes before one."""
    return sentence.touches(span, BEFORE, r"\w") or not sentence.touches(span, AFTER, r"[\w\s]")


def _word_edges(output: str, taken: Sequence[Place]) -> tuple[list[int], list[int]]:
    """Return where something can go before a word, and where after one."""
    is_unspaced = " " not in output and not output.isascii()
    words = [x.span() for x in re.finditer(r"\w" if is_unspaced else r"\S*[^\s.,;:!?]", output)]
    inside = {at for each in taken for at in range(each.start + 1, each.end)}
    starts, ends = ([x[side] for x in words if x[side] not in inside] for side in SIDES)
    return starts or [0], ends or [len(output)]


def _in_valid_order(sentence: Sentence, places: list[Place]) -> list[Place]:
    """`%s` and `%d` must not trade places, and nor may tags that a later sentence might close."""
    ordered = [each for each in sentence.spans if each.kind == "positional" or each.opens]
    in_source = iter(ordered)
    return [x._replace(span=next(in_source)) if x.span in ordered else x for x in places]


def _mark(sentence: Sentence, place: Place, style: Style) -> str:
    """Return the mark for a span, and for the spacing that it had in the source."""
    span, is_new = place.span, place.start == place.end
    if span is None or (style is Style.AS_IT_IS and not is_new):
        return SPAN if span else ""

    def spacing(side: int) -> str:
        if sentence.touches(span, side, r"\w"):
            return NO_SPACE
        return SPACE * (is_new and sentence.touches(span, side, r"[^\w<>]"))

    return SPAN.join(map(spacing, SIDES))
