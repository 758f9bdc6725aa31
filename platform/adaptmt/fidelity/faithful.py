"""A line for each line: cut into sentences, translated with every span kept, and joined again."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from adaptmt.decoding.search import Scorer, output_limit
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.fidelity.alphabet import UNKNOWN, Alphabet
from adaptmt.fidelity.restoring import restored
from adaptmt.fidelity.segmenting import joined, sentences_of
from adaptmt.fidelity.sentence import Sentence
from adaptmt.fidelity.stand_ins import Style, for_model
from adaptmt.models.batch import Example, Tokens

COUNTS = "spans", "spans_kept", "spans_guessed", "unended_lines"
MORE_ROOM = 3
LOOP_TOKENS = 4  # an output loops if it ends in this many tokens that it has said twice before


class Rendering(NamedTuple):
    text: str
    pieces: list[Example]  # what the model read and wrote
    spans: list[str]  # the source's placeholders, tags, addresses and unknown characters
    guessed: int = 0  # of those, how many the model did not place
    is_cut: bool = False  # the model did not come to an end

    @property
    def counts(self) -> dict[str, int]:
        kept = sum(min(self.text.count(x), count) for x, count in Counter(self.spans).items())
        values = len(self.spans), kept, self.guessed, int(self.is_cut)
        return dict(zip(COUNTS, values, strict=True))


class _Decoded(NamedTuple):
    pieces: list[Example]
    is_cut: bool


class FaithfulTranslator:
    def __init__(
        self,
        translator: Translator,
        scorer: Scorer | None = None,
        approved: Mapping[str, str] | None = None,
        matches: Callable[[Sequence[str]], Iterable[tuple[str, str]]] = lambda lines: (),
    ) -> None:
        """`approved` translations are given to the letter. `matches` finds lines in datastores."""
        self._translator, self._scorer = translator, scorer
        self._approved, self._matches = approved or {}, matches
        self._vocabulary, self._alphabet = translator.vocabulary, Alphabet(translator.vocabulary)

    def render(
        self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0
    ) -> list[Rendering]:
        """Of lines whose white space is normalised."""
        cut = self._cut(lines)
        texts = dict.fromkeys(each.strip() for sentences in cut.values() for each in sentences)
        found = self._translate(texts, settings, seed)

        def whole(sentences: list[str]) -> Rendering:
            parts = (found[each.strip()] for each in sentences)
            texts, pieces, spans, guessed, is_cut = zip(*parts, strict=True)
            text = joined(sentences, texts, self._vocabulary.tgt)
            return Rendering(text, [*chain(*pieces)], [*chain(*spans)], sum(guessed), any(is_cut))

        return [whole(cut[line]) for line in lines]

    def _cut(self, lines: Sequence[str]) -> dict[str, list[str]]:
        """A line stays whole if a datastore can lead the model through all its sentences."""
        src = self._vocabulary.src
        cut = {x: [x] if x in self._approved else sentences_of(x, src) for x in lines}
        paragraphs = [line for line, sentences in cut.items() if len(sentences) > 1]
        for line, stored in self._matches(paragraphs) if paragraphs else ():
            if len(sentences_of(stored, src)) == len(cut[line]):
                cut[line] = [line]
        return cut

    def _translate(
        self, texts: Iterable[str], settings: DecodeSettings, seed: int
    ) -> dict[str, Rendering]:
        """A sentence stays as it is if it has no words, or if the model gives it none."""
        found, waiting, faults = {}, {}, dict[str, float]()
        for text in texts:
            spans = self._alphabet.spans_in(text)
            found[text] = Rendering(self._approved.get(text, text), [], [x.text for x in spans])
            sentence = Sentence.of(text, spans)
            if text not in self._approved and any(map(str.isalpha, sentence.bare)):
                waiting[text] = sentence
        for style in Style:
            asked = {k: x for k, x in waiting.items() if style.suits(x) and faults.get(k) != 0}
            decoded = self._decode([for_model(x, style) for x in asked.values()], settings, seed)
            for (text, sentence), (pieces, is_cut) in zip(asked.items(), decoded, strict=True):
                output = " ".join(self._vocabulary.decode(x.target, UNKNOWN) for x in pieces)
                result = restored(sentence, output.strip(), style, self._alphabet)
                if output.strip(f"{UNKNOWN} ") and result.faults < faults.get(text, math.inf):
                    kept = found[text].spans
                    found[text] = Rendering(result.text, pieces, kept, result.guessed, is_cut)
                    faults[text] = result.faults
        return found

    def _decode(self, texts: list[str], settings: DecodeSettings, seed: int) -> list[_Decoded]:
        """An output that runs out of room gets more, unless it loops or the limit was lowered."""
        most, found, cramped = self._vocabulary.max_target_tokens, [], []
        limit = partial(output_limit, settings=settings, most=most)
        decoded = self._translator.examples(texts, settings, self._scorer, seed)
        for number, pieces in enumerate(decoded):
            cut = [each.target for each in pieces if len(each.target) == limit(each.source)]
            found.append(_Decoded(pieces, bool(cut)))
            if any(len(each) < most and not _loops(each) for each in cut):
                cramped.append(number)
        if cramped and settings.max_length_ratio >= DecodeSettings.max_length_ratio:
            roomy = replace(settings, max_length_ratio=settings.max_length_ratio * MORE_ROOM)
            again = self._decode([texts[number] for number in cramped], roomy, seed)
            for number, longer in zip(cramped, again, strict=True):
                if not (longer.is_cut and any(_loops(each.target) for each in longer.pieces)):
                    found[number] = longer
        return found


def _loops(tokens: Tokens) -> bool:
    # The very last may be a forced end.
    grams = Counter(zip(*(tokens[n:-1] for n in range(LOOP_TOKENS)), strict=False))
    return grams[tuple(tokens[-LOOP_TOKENS - 1 : -1])] > 2
