"""Translating single sentences so that their spans come through, and to their end."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from adaptmt.decoding.search import Scorer, output_limit
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example, Tokens
from adaptmt.translation.alphabet import UNKNOWN, Alphabet
from adaptmt.translation.masks import Style, for_model
from adaptmt.translation.numbers import unmatched_numbers
from adaptmt.translation.rendering import Rendering, Segment
from adaptmt.translation.restoring import restored
from adaptmt.translation.sentence import Sentence

MORE_ROOM = 3
LOOP_TOKENS = 4  # an output loops if it ends in this many tokens that it has said twice before


class _Decoded(NamedTuple):
    pieces: list[Example]
    is_cut: bool


class SentenceTranslator:
    def __init__(self, translator: Translator) -> None:
        self._translator, self._tokenizer = translator, translator.tokenizer
        self.alphabet = Alphabet(translator.tokenizer)

    def translate(
        self, texts: Iterable[str], scorer: Scorer | None, settings: DecodeSettings, seed: int
    ) -> dict[str, Rendering]:
        """A sentence stays as it is if it has no words, or if the model gives it none."""
        found, waiting, faults = {}, {}, dict[str, float]()
        for text in texts:
            spans = self.alphabet.spans_in(text)
            found[text] = Rendering(text, [Segment(text)], [x.text for x in spans])
            sentence = Sentence.of(text, spans)
            if any(map(str.isalpha, sentence.bare)):
                waiting[text] = sentence
        for style in Style:
            asked = {k: x for k, x in waiting.items() if style.suits(x) and faults.get(k) != 0}
            inputs = [for_model(each, style) for each in asked.values()]
            decoded = self._decode(inputs, scorer, settings, seed)
            for (text, sentence), (pieces, is_cut) in zip(asked.items(), decoded, strict=True):
                output = " ".join(self._tokenizer.decode(x.target, UNKNOWN) for x in pieces)
                result = restored(sentence, output.strip(), style, self.alphabet)
                if output.strip(f"{UNKNOWN} ") and result.faults < faults.get(text, math.inf):
                    made, kept = [Segment(text, pieces, scorer)], found[text].spans
                    found[text] = Rendering(result.text, made, kept, result.guessed, is_cut)
                    faults[text] = result.faults
        languages = self._tokenizer.src, self._tokenizer.tgt
        return {
            text: each._replace(numbers=unmatched_numbers(text, each.text, *languages))
            for text, each in found.items()
        }

    def _decode(
        self, texts: list[str], scorer: Scorer | None, settings: DecodeSettings, seed: int
    ) -> list[_Decoded]:
        """An output that runs out of room gets more, unless it loops or the limit was lowered."""
        most, found, cramped = self._tokenizer.max_target_tokens, [], []
        limit = partial(output_limit, settings=settings, most=most)
        decoded = self._translator.examples(texts, settings, scorer, seed)
        for number, pieces in enumerate(decoded):
            cut = [each.target for each in pieces if len(each.target) == limit(each.source)]
            found.append(_Decoded(pieces, bool(cut)))
            if any(len(each) < most and not _loops(each) for each in cut):
                cramped.append(number)
        if cramped and settings.max_length_ratio >= DecodeSettings.max_length_ratio:
            roomy = replace(settings, max_length_ratio=settings.max_length_ratio * MORE_ROOM)
            again = self._decode([texts[number] for number in cramped], scorer, roomy, seed)
            for number, longer in zip(cramped, again, strict=True):
                if not (longer.is_cut and any(_loops(each.target) for each in longer.pieces)):
                    found[number] = longer
        return found


def _loops(tokens: Tokens) -> bool:
    # The very last may be a forced end.
    grams = Counter(zip(*(tokens[n:-1] for n in range(LOOP_TOKENS)), strict=False))
    return grams[tuple(tokens[-LOOP_TOKENS - 1 : -1])] > 2
