"""What the model gets in place of a sentence's spans, and finding that again in its output.

It first gets the sentence as it is, if it can read the spans or a datastore holds them so.
Otherwise, and if a span does not come back, it gets masks that are easier to copy.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from itertools import count, islice
from typing import NamedTuple

from adaptmt.data.formatting import without_formatting
from adaptmt.data.spans import COUNT, Span, blanked, markup_in, replaced
from adaptmt.data.text import Pair
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.translation.alphabet import UNKNOWN, Alphabet
from adaptmt.translation.sentence import SIDES, Sentence

LONGEST_COPIED = 60  # characters; a longer span goes straight to a mask
ALWAYS_MASKED = "message", "count", "code"


class Style(Enum):
    """In the order in which they are tried."""

    AS_IT_IS = "the span itself"
    CODES = "X1, X2 and so on"
    NUMBERS = "117, 127 and so on"

    def suits(self, sentence: Sentence, can_read: Callable[[str], bool]) -> bool:
        if self is not Style.AS_IT_IS:
            return bool(sentence.spans)
        return all(
            each.kind not in ALWAYS_MASKED
            and len(each.text) <= LONGEST_COPIED
            and can_read(each.text)
            for each in sentence.spans
        )


class Place(NamedTuple):
    """In the model's output."""

    start: int
    end: int
    span: Span | None  # None for markup that the model made up, or wrote twice


class Found(NamedTuple):
    places: list[Place]
    doubts: int  # spans that look alike to the model, and so may have traded places


def for_model(sentence: Sentence, style: Style) -> str:
    is_own = style is Style.AS_IT_IS
    return sentence.text if is_own else _with_masks(sentence, _masks(sentence, style))


def _with_masks(sentence: Sentence, masks: Sequence[str]) -> str:
    changes: list[tuple[int, int, str]] = []
    for span, mask in zip(sentence.spans, masks, strict=True):
        before, after = (" " * sentence.touches(span, side, r"[\w<>{}%\\&]") for side in SIDES)
        is_joined = bool(changes) and changes[-1][1] == span.start
        changes.append((span.start, span.end, " " * is_joined + before + mask + after))
    return " ".join(replaced(sentence.text, changes).split())


def masking(tokenizer: Tokenizer) -> Callable[[Pair], Pair]:
    """Return what makes a training pair look as the pipeline will show its like to the model."""
    return partial(masked_pair, alphabet=Alphabet(tokenizer))


def masked_pair(pair: Pair, alphabet: Alphabet) -> Pair:
    """Spans that the model cannot read are masked on both sides, if the target has them all."""
    source, target = map(without_formatting, pair)
    if alphabet.can_read(source):
        return source, target
    ours = Sentence(source, alphabet.spans_in(source))
    waiting = defaultdict[str, list[str]](list)
    for span, mask in zip(ours.spans, _masks(ours, Style.CODES), strict=True):
        waiting[span.text].append(mask)
    theirs = Sentence(target, [each for each in alphabet.spans_in(target) if each.text in waiting])
    have_same_spans = sorted(x.text for x in ours.spans) == sorted(x.text for x in theirs.spans)
    if not have_same_spans or all(map(alphabet.can_read, waiting)):
        return source, target
    masks = [waiting[each.text].pop(0) for each in theirs.spans]
    return for_model(ours, Style.CODES), _with_masks(theirs, masks)


def find(sentence: Sentence, output: str, style: Style, alphabet: Alphabet) -> Found:
    is_own = style is Style.AS_IT_IS
    forms = [alphabet.shadow(x.text) for x in sentence.spans] if is_own else _masks(sentence, style)
    by_form: dict[str, list[Span]] = defaultdict(list)
    for form, span in zip(forms, sentence.spans, strict=True):
        by_form[form].append(span)
    places, doubts, rest = list[Place](), 0, output
    for form in sorted(filter(None, by_form), key=len, reverse=True):
        spans = by_form[form]
        pattern = _own_pattern(sentence, form, spans) if is_own else _pattern(form)
        found = [each.span() for each in re.finditer(pattern, rest)]
        if is_own and spans[0].kind == "characters" and len(found) > len(spans):
            doubts, found = doubts + 1, found[: len(spans)]  # the others may be ordinary text
        doubts += len({each.text for each in spans}) > 1
        owners = [*spans, *[None] * len(found)]
        places += [Place(*where, span) for where, span in zip(found, owners, strict=False)]
        rest = replaced(rest, ((start, end, "\n" * (end - start)) for start, end in found))
    return Found(places + _made_up(rest, sentence), doubts)


def _made_up(rest: str, sentence: Sentence) -> list[Place]:
    """A datastore can bring a similar sentence's markup, and a stray `%s` crashes a program."""
    kinds = {"tag", *(each.kind for each in sentence.spans)}
    kinds |= {"placeholder", "positional"} if kinds & {"placeholder", "positional"} else set()
    rest = re.sub(rf"{UNKNOWN}(?=/?\w[^{UNKNOWN}<>]*>)", "<", rest)
    rest = re.sub(rf"{UNKNOWN}(\w+){UNKNOWN}", r"{\1}", rest)
    # Nothing may reach across a place that is taken, which a line feed marks.
    spans = [x for x in markup_in(rest) if x.kind in kinds and "\n" not in x.text]
    found = [each[:2] for each in spans]
    # Nor may a sign be left over that only the source's spans had.
    if signs := "".join(x for x in "%{}" if x in sentence.text and x not in sentence.bare):
        found += [each.span() for each in re.finditer(f"[{signs}]", blanked(rest, spans))]
    return [Place(*each, None) for each in found]


def _masks(sentence: Sentence, style: Style) -> list[str]:
    """None of their numbers is in the sentence already."""
    taken = set(re.findall(r"\d+", sentence.bare))
    series = map(str, count(1) if style is Style.CODES else count(117, 10))
    numbers = list(islice((each for each in series if each not in taken), len(sentence.spans)))
    if style is Style.NUMBERS:
        return numbers
    pairs = zip(sentence.spans, numbers, strict=True)
    # A count is a number, so that the words around it agree with it.
    return [x.text.strip(COUNT) if x.kind == "count" else f"X{number}" for x, number in pairs]


def _pattern(mask: str) -> str:
    return rf"[Xx] ?{mask[1:]}(?!\d)" if mask[0] == "X" else rf"(?<!\d){mask}(?!\d)"


def _own_pattern(sentence: Sentence, shadow: str, spans: Sequence[Span]) -> str:
    """Match it as a part of a longer word or address only if it was one in the source."""

    def is_bounded(side: int) -> bool:
        could_join = re.match(rf"[\w{UNKNOWN}]", shadow[-side])
        return bool(could_join) and not any(
            each.kind == "tag" or sentence.touches(each, side, r"\w") for each in spans
        )

    before, after = r"(?<!\w)" * is_bounded(0), r"(?!\w)" * is_bounded(1)
    if spans[0].kind == "address":
        after = r"(?![\w/=#%-]|[.?:]\w)"
    return before + re.escape(shadow) + after
