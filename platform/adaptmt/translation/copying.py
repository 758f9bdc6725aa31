"""Finding a sentence that the model has only copied, and keeping it from that."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher

import torch
from torch import Tensor

from adaptmt.data.locales import plain
from adaptmt.data.spans import blanked, markup_in
from adaptmt.decoding.scoring import Queries, Scorer
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Tokens, sent_to

# These show that a run of words is a clause in the source's language, and no name or quotation of
# the target's. Words that the usual target languages have too are left out.
FUNCTION_WORDS = {
    "en": "the of and to that with from is be can you your this when only it for by",
    "de": "der das und ist nicht mit von zu sie ein eine für auf wird",
    "fr": "les et est pas pour dans avec une vous sur au",
    "es": "el los las y para con por una está",
    "ro": "și în este nu cu pentru care să",
}
FEWEST_WORDS, FEWEST_FUNCTION_WORDS = 5, 2  # of a part of a sentence
COPIED = 0.5  # the share of a sentence's words, in one run


def copied_part(source: str, translation: str, src: str) -> str:
    """Return the clause that stands untranslated in a translation, or nothing."""
    known = _function_words(src)
    if known.isdisjoint(translation.split()):
        return ""
    ours, theirs = (blanked(each, markup_in(each)).split() for each in (source, translation))
    start, _, size = SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match()
    run = ours[start : start + size]
    function_words, lower_case = sum(each in known for each in run), sum(map(str.islower, run))
    if size == len(ours):
        is_a_clause = lower_case > function_words > 0 and lower_case >= size / 2
    else:
        is_long = size >= max(FEWEST_WORDS, COPIED * len(ours))
        has_prose = lower_case >= max(function_words + 2, size / 2)
        is_a_clause = is_long and has_prose and function_words >= FEWEST_FUNCTION_WORDS
    return " ".join(run) * is_a_clause


def without_copying(translator: Translator) -> Scorer:
    """Return a scorer that bans the source's first word at the start, and its function words.

    A model that has begun in the target language stays in it.
    """
    tokenizer = translator.tokenizer
    words = sorted(_function_words(tokenizer.src) - _function_words(tokenizer.tgt))
    tokens = [each[0] for each in tokenizer.encode_words(words, True) if len(each) == 1]
    banned = sent_to(translator.device, torch.tensor(tokens, dtype=torch.long))

    def first_word(source: Tokens) -> tuple[int, int]:
        """Return the place and the id of the first token that has a letter."""
        tokens = tokenizer.without_signals(source)
        place = next(
            (n for n, x in enumerate(tokenizer.pieces(tokens, False)) if x[-1:].isalpha()), 0
        )
        return place, min(tokens[place], translator.network.head.output.out_features - 1)

    def scorer(sources: Sequence[Tokens]) -> Callable[[Queries], Tensor]:
        firsts = sent_to(translator.device, torch.tensor([first_word(each) for each in sources]))

        def score(queries: Queries) -> Tensor:
            log_probs = translator.log_probs(queries.states).index_fill_(1, banned, -torch.inf)
            places, tokens = firsts[queries.sentences].split(1, 1)
            is_past = places < (queries.prefixes >= 0).sum(1, keepdim=True)
            return log_probs.scatter_add_(1, tokens, torch.where(is_past, 0.0, -torch.inf))

        return score

    return scorer


def _function_words(language: str) -> set[str]:
    return set(FUNCTION_WORDS.get(plain(language), "").split())
