"""Text in capitals or in title case, which models translate far worse than in sentence case."""

from functools import lru_cache

import regex

from adaptmt.data.spans import blanked, markup_in, replaced
from adaptmt.models.tokenizer import Tokenizer

FEWEST_CAPITALS, CAPITALS = 4, 0.85  # letters, and their share of those that have a case
FEWEST_TITLE_WORDS, RAISED = (
    3,
    0.65,
)  # that are usually lower case, and their share of the capitalised
MINOR_WORD, PREPOSITIONS = 3, ("with", "from", "into")  # such words may be lower case in a title

_WORD = regex.compile(r"(?<![\w'\u2019])\p{Cased}[\p{Cased}\p{M}'\u2019]*+(?!\w)")
_LOWER = regex.compile(r"[\p{Ll}--\u00b5]\p{M}*", regex.V1)  # the capital of micro looks like mega


def is_in_capitals(text: str) -> bool:
    capitals = sum(map(str.isupper, text))
    return capitals >= max(FEWEST_CAPITALS, CAPITALS * (capitals + sum(map(str.islower, text))))


def in_capitals(translation: str, source: str) -> str:
    """Spans stay as they are, and so do the source's own words in lower case, such as units."""
    bare = blanked(translation, markup_in(translation))
    kept = {each for each in regex.findall(r"\w+", source) if _LOWER.search(each)}
    words = (each for each in regex.finditer(r"\w+", bare) if each[0] not in kept)
    return replaced(
        translation, ((*x.span(), _LOWER.sub(lambda y: y[0].upper(), x[0])) for x in words)
    )


class Truecaser:
    """A word's usual case is the one in which the tokenizer finds it commonest."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._rarity = lru_cache(2**14)(self._rarity_of)

    def in_sentence_case(self, sentence: str) -> str:
        """Change a sentence in capitals or title case. Each word keeps its place."""
        bare = blanked(sentence, markup_in(sentence))
        words = list(_WORD.finditer(bare))
        if is_in_capitals(bare):
            cased = [
                self._usual(x[0], x[0].capitalize(), x[0].lower()) if x[0].isupper() else x[0]
                for x in words
            ]
        elif self._is_a_title(bare, [each[0] for each in words]):
            cased = [
                self._usual(x[0], x[0].lower()) if self._is_raised(x[0]) else x[0] for x in words
            ]
        else:
            return sentence
        cased[:1] = [x[0][0] + y[1:] for x, y in zip(words[:1], cased, strict=False)]
        changes = (
            (x.start(), x.end(), y)
            for x, y in zip(words, cased, strict=True)
            if len(y) == len(x[0])
        )
        return replaced(sentence, changes)

    def continuing(self, clause: str) -> str:
        """Take the capital from a translation's first word, if that is commoner without it."""
        first = _WORD.match(clause)
        is_raised = first and self.is_a_common_word(first[0]) and self._is_raised(first[0])
        return clause[0].lower() + clause[1:] if is_raised else clause

    def is_a_common_word(self, word: str) -> bool:
        """Tell whether it has a token of its own in lower case."""
        return self._rarity(word.lower())[0] == 1

    def _is_a_title(self, text: str, words: list[str]) -> bool:
        """A sentence or a list that is full of names is none."""
        if "," in text or any(
            x.islower() and len(x) > MINOR_WORD and x not in PREPOSITIONS for x in words
        ):
            return False
        raised = sum(map(self._is_raised, words))
        return raised >= max(FEWEST_TITLE_WORDS, RAISED * sum(map(str.istitle, words)))

    def _is_raised(self, word: str) -> bool:
        """Tell whether a capitalised word is usually in lower case."""
        return word.istitle() and self._usual(word, word.lower()) != word

    def _usual(self, *forms: str) -> str:
        return min(forms, key=self._rarity)

    def _rarity_of(self, word: str) -> tuple[int, int]:
        tokenizer = self._tokenizer
        (tokens,) = tokenizer.encode_words([word], is_target=False)
        return len(tokens) + 2 * tokens.count(tokenizer.unknown), int(
            tokenizer.source_ranks[tokens].sum()
        )
