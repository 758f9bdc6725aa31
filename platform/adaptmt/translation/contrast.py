"""Telling whether an output translates the input, or a stored source that is much like it.

A right translation is clearly likelier under its own source than under one that says something
else. So the output is forced under both, and the difference of the log-likelihoods is the evidence.
"""

from collections.abc import Iterable, Mapping

from adaptmt.data.text import Pair
from adaptmt.decoding.translator import Translator
from adaptmt.retrieval.forcing import log_likelihoods
from adaptmt.translation.words import FUZZY_MATCH, Comparison

# The evidence that an output needs, in nats: against the stored source, and against the input with
# one of several differences undone. Some differences change no translation, so the second is lower.
AGAINST_STORED, AGAINST_ONE_DIFFERENCE = 2.5, 0.0
FOR_EACH_TOKEN = -2.0  # or an output that has the old word beside the new one would pass
# Shares of words. A text is like a stored one if they overlap, or if it contains most of that one.
COPIED, CONTAINED, VERBATIM = 0.65, 0.75, 0.85
# Each rival costs a pass through the model. A large difference is easily seen, so it is tested only
# if the output is nearly the stored target.
MOST_DIFFERENCES, SMALL_DIFFERENCE_WORDS = 3, 5

Rivals = dict[str, float]  # similar sources, each with the evidence that is needed against it


def rivals_of(text: str, output: str, stored: Iterable[Pair]) -> Rivals:
    """Return the sources that an output must not translate, if it has copied a fuzzy match."""
    copied = [
        (ours, theirs, source)
        for source, target in stored
        if (ours := Comparison(text, source)).overlap < 1
        and (ours.overlap >= FUZZY_MATCH or ours.coverage >= CONTAINED)
        and (
            (theirs := Comparison(output, target)).overlap >= COPIED or theirs.coverage >= CONTAINED
        )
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
                evidence = own - other
                stalest = FOR_EACH_TOKEN - float(evidence.min())
                found[text] = max(found[text], needed - float(evidence.sum()), stalest)
    return found
