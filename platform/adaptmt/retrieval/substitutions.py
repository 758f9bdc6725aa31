"""Keeping a neighbour from bringing a word that translates what the input does not say.

Keys that are near each other may differ in one word of a kind, as "pharmacist" does from "nurse".
A term is as much of a surprise to the model, but then the input has the word that it stands for.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from adaptmt.data.formatting import without_formatting
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.retrieval.lexicon import word_at
from adaptmt.retrieval.mixing import by_token
from adaptmt.retrieval.retriever import Neighbours, Retriever

DOUBT = -2.0  # a token that the model finds likelier needs no other support
LEAST_ODDS = 0.05  # of all the neighbours with one token
SHORTEST_STEM, ENDING = 4, 3  # letters
KEYS_KEPT = 50_000


class Substitutions:
    def __init__(self, retriever: Retriever, tokenizer: Tokenizer) -> None:
        _ = retriever.lexicon  # before any process is forked
        self._needed = lru_cache(KEYS_KEPT)(partial(_needed, retriever, tokenizer))

    def among(
        self,
        found: Neighbours,
        log_odds: Tensor,
        by_model: Tensor,
        sentences: Tensor,
        inputs: Sequence[str],
    ) -> Tensor:
        """Tell which neighbours would substitute a word. The weightiest speaks for its token.

        `sentences` says which of the `inputs` each query translates.
        """
        odds, tokens = log_odds.exp(), found.tokens
        total = by_token(odds[..., None], tokens)[..., 0]
        rows, ranks = ((by_model < DOUBT) & (total > LEAST_ODDS)).nonzero(as_tuple=True)
        same = tokens[rows] == tokens[rows, ranks, None]
        keys = found.ids[rows, (odds[rows] * same).argmax(1)]
        asked = [*zip(sentences[rows].tolist(), keys.tolist(), strict=True)]
        lacks = {(n, key): self._lacks(inputs[n], key) for n, key in set(asked)}
        barred = torch.zeros_like(tokens, dtype=torch.bool)
        return barred.index_put_((rows, ranks), barred.new_tensor([lacks[x] for x in asked]))

    def _lacks(self, text: str, key: int) -> bool:
        """A stem counts anywhere in the input, since it may be a part of a compound."""
        return bool(stems := self._needed(key)) and not any(each in text for each in stems)


def _needed(retriever: Retriever, tokenizer: Tokenizer, key: int) -> list[str]:
    """Return the stems of which an input needs one, for the word that a key's token is part of."""
    pair, tokens = retriever.pair_up_to(key)
    source, target = map(without_formatting, pair)
    word = word_at(target, *tokenizer.offsets(target, tokens, True)[-1])
    if not (word and (words := retriever.lexicon.translations(word, source))):
        return []
    return [each[: max(len(each) - ENDING, SHORTEST_STEM)] for each in (word, *words)]
