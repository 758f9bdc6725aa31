"""Telling whether an output translates the input, or a stored source that is much like it.

A right translation is clearly likelier under its own source than under one that says something
else. So the output is forced under both, and the difference of the log-likelihoods is the evidence.
"""

from collections.abc import Mapping

from adaptmt.decoding.translator import Translator
from adaptmt.knn.forcing import log_likelihoods
from adaptmt.knn.words import Comparison

# The evidence that an output needs, in nats: against the stored source, and against the input with
# one of several differences undone. Some differences change no translation, so the second is lower.
AGAINST_STORED, AGAINST_ONE_DIFFERENCE = 2.5, 0.0
MOST_DIFFERENCES = 3  # each costs a pass through the model, so more are only tested together


def _rivals(text: str, stored: str) -> dict[str, float]:
    """Return the sources that the output must not translate, each with the evidence needed."""
    differences = Comparison(text, stored).differences
    singly = differences if len(differences) <= MOST_DIFFERENCES else []
    return {each.reverted: AGAINST_ONE_DIFFERENCE for each in singly} | {stored: AGAINST_STORED}


def shortfalls(
    translator: Translator, outputs: Mapping[str, str], stored: Mapping[str, str]
) -> dict[str, float]:
    """Return, by source, the most nats by which any evidence for its output falls short."""
    rivals = {text: _rivals(text, stored[text]) for text in outputs if text in stored}
    pairs = [(x, outputs[text]) for text, some in rivals.items() for x in (text, *some)]
    examples = translator.vocabulary.encode_pairs(pairs)
    forced = zip(examples, log_likelihoods(translator, [*examples.values()]), strict=True)
    total = {pairs[number]: float(each.sum()) for number, each in forced}
    found = dict.fromkeys(outputs, 0.0)
    for text, some in rivals.items():
        for rival, needed in some.items():
            own, other = (total.get((each, outputs[text])) for each in (text, rival))
            if own is not None and other is not None:  # or one is too long for the model
                found[text] = max(found[text], needed - (own - other))
    return found
