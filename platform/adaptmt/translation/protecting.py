"""Translating plain sentences so that their spans come through, and checking the outputs."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from adaptmt.decoding.scoring import Scorer
from adaptmt.decoding.search import output_limit
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example, Tokens
from adaptmt.translation.alignment import Aligner
from adaptmt.translation.alphabet import UNKNOWN, Alphabet
from adaptmt.translation.chatter import without_chatter
from adaptmt.translation.copying import copied_part
from adaptmt.translation.coverage import is_overlong, omissions
from adaptmt.translation.masks import Style, for_model
from adaptmt.translation.numbers import unmatched_numbers
from adaptmt.translation.rendering import Rendering, Renderings, Segment
from adaptmt.translation.restoring import restored
from adaptmt.translation.sentence import Sentence

MORE_ROOM = 3
LAST_WORDS = 6  # are taken as lost if a model stops at its usual limit
LOOP_TOKENS = 4  # an output loops if it ends in this many tokens that it has said twice before
_REPEATED = re.compile(r"\b(\w{2}.{0,80}?\W)\1{3}")  # a phrase, four times in a row


class _Decoded(NamedTuple):
    pieces: list[Example]
    is_cut: bool


class SentenceTranslator:
    def __init__(self, translator: Translator) -> None:
        self._translator, self._tokenizer = translator, translator.tokenizer
        self._languages = translator.tokenizer.src, translator.tokenizer.tgt
        self.alphabet, self.aligner = Alphabet(translator.tokenizer), Aligner(translator)

    def translate(
        self, texts: Iterable[str], scorer: Scorer | None, settings: DecodeSettings, seed: int
    ) -> Renderings:
        """A sentence stays as it is if it has no words, or if the model gives it none."""
        found, styles, faults = {}, dict[str, list[Style]](), dict[str, float]()
        sentences = {text: Sentence(text, self.alphabet.spans_in(text)) for text in texts}
        can_read = (lambda _: True) if scorer else self.alphabet.can_read
        for text, sentence in sentences.items():
            found[text] = Rendering(text, [Segment(text)])
            if any(map(str.isalpha, sentence.bare)):
                styles[text] = [each for each in Style if each.suits(sentence, can_read)]
        while asked := {k: x.pop(0) for k, x in styles.items() if x and faults.get(k) != 0}:
            inputs = [for_model(sentences[text], style) for text, style in asked.items()]
            decoded = self._decode(inputs, scorer, settings, seed)
            for (text, style), (pieces, is_cut) in zip(asked.items(), decoded, strict=True):
                output = " ".join(self._tokenizer.decode(x.target, UNKNOWN) for x in pieces)
                if self._tokenizer.prompt:
                    output = without_chatter(output.strip(), text, *self._languages)
                result = restored(sentences[text], output.strip(), style, self.alphabet)
                if (
                    result.text
                    and output.strip(f"{UNKNOWN} ")
                    and result.faults < faults.get(text, math.inf)
                ):
                    made = [Segment(text, pieces, scorer, is_sound=not result.faults)]
                    found[text] = Rendering(
                        result.text, made, guessed=result.guessed, is_cut=is_cut
                    )
                    faults[text] = result.faults
        silent = {text: text for text in styles if text not in faults}
        return self._checked(found, silent)

    def _checked(self, found: Renderings, silent: dict[str, str]) -> Renderings:
        """`silent` has the sentences for which the model wrote nothing."""
        languages, checked = self._languages, {}
        ended = [(text, x.text) for text, x in found.items() if not x.is_cut and x.text != text]
        omitted = omissions(self.aligner, ended, *languages) | silent
        for text, each in found.items():
            (segment,), output = each.segments, each.text
            if any(len(x.target) == self._tokenizer.breaks_off_at for x in segment.pieces):
                omitted.setdefault(text, " ".join(text.split()[-LAST_WORDS:]))
            copied = copied_part(text, output, languages[0]) if segment.pieces else ""
            each = each._replace(
                numbers=unmatched_numbers(text, output, *languages),
                omitted=[omitted[text]] if text in omitted else [],
                copied=[copied] if copied else [],
                is_cut=each.is_cut or (_repeats(output) and not _repeats(text)),
                is_overlong=is_overlong(text, output, *languages),
            )
            is_sound = segment.is_sound and each.is_whole
            checked[text] = each._replace(segments=[segment._replace(is_sound=is_sound)])
        return checked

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


def _repeats(text: str) -> bool:
    return bool(_REPEATED.search(f"{text} "))


def _loops(tokens: Tokens) -> bool:
    # The very last may be a forced end.
    grams = Counter(zip(*(tokens[n:-1] for n in range(LOOP_TOKENS)), strict=False))
    return grams[tuple(tokens[-LOOP_TOKENS - 1 : -1])] > 2
