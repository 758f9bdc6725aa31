"""Telling whether an output translates the input, or a stored source that is much like it.

A right translation is clearly likelier under its own source than under one that says something
else. So the output is forced under both, and the difference of the log-likelihoods is the evidence.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torch import Tensor

from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.retrieval.forcing import log_likelihoods
from adaptmt.translation.words import FUZZY_MATCH, Comparison

FOR_EACH_TOKEN = -2.0  # or an output that has the old word beside the new one would pass
# Shares of words. A text is like a stored one if they overlap, or if it contains most of that one.
COPIED, CONTAINED, VERBATIM = 0.65, 0.75, 0.85
CLOSE = 0.7  # so close a source can leave its words in an output that is otherwise the model's
# Each rival costs a pass through the model. A large difference is easily seen, so it is tested only
# if the output is nearly the stored target.
MOST_DIFFERENCES, SMALL_DIFFERENCE_WORDS = 3, 5


class Margin(NamedTuple):
    """The evidence that an output needs against one rival."""

    nats: float
    # For each nat by which any one token favours the rival. A search that keeps the stored word
    # tends to put an odd token beside it, which the model finds likelier under the input.
    more_nats: float = 0.0

    def shortfall(self, evidence: Tensor) -> float:
        least = min(float(evidence.min()), 0.0)
        needed = self.nats - self.more_nats * least
        return max(needed - float(evidence.sum()), FOR_EACH_TOKEN - least)


# Against the stored source, and against the input with one of several differences undone. Some
# differences change no translation, so the second is lower.
AGAINST_STORED, AGAINST_ONE_DIFFERENCE = Margin(2.5, more_nats=2.0), Margin(0.0)

Rivals = dict[str, Margin]  # by similar source


def rivals_of(text: str, output: str, stored: Iterable[Pair]) -> Rivals:
    """Return the sources that an output must not translate, if a fuzzy match may have led it."""
    copied = [
        (ours, theirs, source)
        for source, target in stored
        if (ours := Comparison(text, source)).overlap < 1
        and (ours.overlap >= FUZZY_MATCH or ours.coverage >= CONTAINED)
        and (_is_copy(theirs := Comparison(output, target)) or ours.overlap >= CLOSE)
    ]
    if not copied:
        return {}
    ours, theirs, source = max(copied, key=lambda each: each[0].overlap + each[1].overlap)
    differences = ours.differences
    singly = differences if len(differences) <= MOST_DIFFERENCES else []
    cases = [(each.reverted, each.words, AGAINST_ONE_DIFFERENCE) for each in singly]
    cases.append((source, sum(each.words for each in differences), AGAINST_STORED))
    is_verbatim = theirs.overlap >= VERBATIM
    return {
        x: needed for x, words, needed in cases if is_verbatim or words <= SMALL_DIFFERENCE_WORDS
    }


def follows_a_close_match(text: str, output: str, stored: Iterable[Pair]) -> bool:
    return any(
        Comparison(text, source).overlap >= CLOSE and _is_copy(Comparison(output, target))
        for source, target in stored
    )


def shortfalls(
    translator: Translator, outputs: Mapping[str, str], rivals: Mapping[str, Rivals]
) -> dict[str, float]:
    """Return, by source, the most nats by which any evidence for its output falls short."""
    pairs = [(x, y) for text, y in outputs.items() if rivals[text] for x in (text, *rivals[text])]
    examples = translator.tokenizer.encode_pairs(pairs)
    forced = zip(examples, log_likelihoods(translator, [*examples.values()]), strict=True)
    by_token = {pairs[number]: each for number, each in forced}
    found = dict.fromkeys(outputs, 0.0)
    for text in outputs:
        for rival, needed in rivals[text].items():
            own, other = (by_token.get((each, outputs[text])) for each in (text, rival))
            if own is not None and other is not None:  # or one is too long for the model
                found[text] = max(found[text], needed.shortfall(own - other))
    return found


def _is_copy(comparison: Comparison) -> bool:
    return comparison.overlap >= COPIED or comparison.coverage >= CONTAINED
