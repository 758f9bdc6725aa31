"""Whether a pair's sides are the wrong way round, or a text is in another language."""

import math
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from adaptmt.data.locales import plain

ALL_OF_THE_FIRST, THEN_EVERY = 20_000, 101  # a prime, so that no period in the data hides from it
MARGIN = 5.0  # nats by which each side must prefer the other's language
FOREIGN_MARGIN = 20.0  # nats by which a text must prefer any other language to its own
MOST_CHARACTERS = 200
ALIASES = {"nb": "no", "fil": "tl", "iw": "he"}


def is_foreign(text: str, language: str) -> bool:
    """Tell whether a text is clearly not in a language. It never is if that cannot be told."""
    ranked = _all_languages().rank(text[:MOST_CHARACTERS])
    best = ranked[0][1]
    return best - dict(reversed(ranked)).get(_label(language), best) > FOREIGN_MARGIN


def probabilities(text: str) -> dict[str, float]:
    """Return the probability of each language that can be told."""
    ranked = _all_languages().rank(text[:MOST_CHARACTERS])
    odds = {language: math.exp(score - ranked[0][1]) for language, score in reversed(ranked)}
    total = sum(odds.values())
    return {language: each / total for language, each in odds.items()}


def probability_of(text: str, language: str) -> float:
    return probabilities(text).get(_label(language), 0.0)


@cache
def _all_languages() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE)


def _label(code: str) -> str:
    return ALIASES.get(plain(code), plain(code))


class SwapCheck:
    def __init__(self, src: str, tgt: str) -> None:
        self._languages = [_label(src), _label(tgt)]
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
        self._is_able = len(set(self._languages) & set(self._identifier.nb_classes)) == 2
        if self._is_able:
            self._identifier.set_languages(self._languages)

    def takes(self, number: int) -> bool:
        """Large corpora are sampled, since judging a pair takes far longer than reading it."""
        return self._is_able and (number < ALL_OF_THE_FIRST or number % THEN_EVERY == 0)

    def is_swapped(self, source: str, target: str) -> bool:
        return self._lean(source) > MARGIN and self._lean(target) < -MARGIN

    def _lean(self, segment: str) -> float:
        """Return how far a text leans towards the target language."""
        scores = dict(reversed(self._identifier.rank(segment[:MOST_CHARACTERS])))
        return scores[self._languages[1]] - scores[self._languages[0]]
