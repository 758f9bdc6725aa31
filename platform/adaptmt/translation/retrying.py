"""Translating plain sentences again, in other ways, until they pass the checks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import inf

from adaptmt.decoding.scoring import Scorer
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.translation.casing import Truecaser
from adaptmt.translation.contrast import shortfalls
from adaptmt.translation.copying import without_copying
from adaptmt.translation.hallucination import hallucinated
from adaptmt.translation.memory import TranslationMemory
from adaptmt.translation.protecting import SentenceTranslator
from adaptmt.translation.rendering import Cut, Rendering, Renderings, pieces_in, rejoined
from adaptmt.translation.segmenting import LONG_CHARACTERS, clauses_of, sentences_of

TOLERANCE = 0.5  # of a shortfall, in nats
LONG_TOKENS = 96  # models learn from few sentences that are longer, and tend to stop short in one
MOST_HALVINGS = 3
MORE_PENALTY = 1.0
LARGE_OMISSION_CHARACTERS = 25  # a smaller one is flagged, and not worth a cut


@dataclass(frozen=True)
class Retries:
    translator: Translator
    sentences: SentenceTranslator
    case: Truecaser
    settings: DecodeSettings
    seed: int

    def translate(self, texts: list[str], memory: TranslationMemory | None) -> Renderings:
        """A long sentence is cut at once, unless a stored pair can lead the model through it."""
        cut = self._shortened(texts)
        if memory:
            cut |= {x: [x] for x in memory.fuzzy([text for text in texts if cut[text][1:]])}
            return self._joined(cut, self._retrieving(pieces_in(cut), memory))
        return self._joined(cut, self._alone(pieces_in(cut)))

    def _retrieving(self, texts: list[str], memory: TranslationMemory) -> Renderings:
        """An output in doubt is made again with cautious retrieval, and at last with none."""
        first = self._once(texts, memory.scorer)
        rivals = memory.rivals(_texts_of(first))
        tries: dict[str, list[tuple[Rendering, float]]] = {text: [] for text in texts}

        def doubted(found: Renderings) -> list[str]:
            outputs = _texts_of(found)
            suspects = {x: outputs[x] for x in hallucinated(memory.scorer, found)}
            # However free a close match's translation is, it is what the user stored.
            unfounded = suspects.keys() - memory.closely_matched(suspects)
            lacking = shortfalls(self.translator, outputs, rivals) | dict.fromkeys(unfounded, inf)
            for text, rendering in found.items():
                tries[text].append((rendering, lacking[text]))
            return [text for text, x in found.items() if any(x.faults) or lacking[text] > TOLERANCE]

        cut = {text: self._halves(text, first[text]) for text in doubted(first)}
        second = self._joined(cut, self._once(pieces_in(cut), memory.cautious_scorer))
        tokenizer = self.translator.tokenizer
        cut = {text: sentences_of(text, tokenizer.src) for text in doubted(second)}
        doubted(rejoined(cut, self.translate(pieces_in(cut), None), tokenizer.tgt))
        # Where the model's own output falls short too, the difference changes no translation.
        return {
            text: _soundest(x for x, lack in some if lack <= some[-1][1] + TOLERANCE)
            for text, some in tries.items()
        }

    def _alone(self, texts: list[str], halvings: int = MOST_HALVINGS) -> Renderings:
        """A model mostly loses words or numbers by skipping a clause, so it gets the clauses apart.

        That costs grammar, so a search that favours longer outputs comes first.
        """
        found = self._once(texts)

        def keep_the_sounder(again: Renderings) -> None:
            found.update({text: _soundest([found[text], each]) for text, each in again.items()})

        if copied := [text for text in texts if found[text].copied]:
            keep_the_sounder(self._once(copied, without_copying(self.translator)))
        if is_first := halvings == MOST_HALVINGS:
            skipping = [x for x in texts if found[x].omitted and not _has_lost_its_end(x, found[x])]
            keep_the_sounder(
                self.sentences.translate(skipping, None, _for_longer(self.settings), 0)
            )
        faulty = (x for x in texts if is_first or not found[x].is_whole)
        if cut := {x: two for x in faulty if halvings and (two := self._halves(x, found[x]))[1:]}:
            keep_the_sounder(self._joined(cut, self._alone(pieces_in(cut), halvings - 1)))
        return found

    def _once(self, texts: list[str], scorer: Scorer | None = None) -> Renderings:
        return self.sentences.translate(texts, scorer, self.settings, self.seed)

    def _halves(self, text: str, rendering: Rendering) -> list[str]:
        breaks_off = _has_lost_its_end(text, rendering)
        is_large = any(len(each) >= LARGE_OMISSION_CHARACTERS for each in rendering.omitted)
        if not (rendering.numbers or is_large or breaks_off):
            return [text]
        return clauses_of(text, self.translator.tokenizer.src, anywhere=breaks_off)

    def _shortened(self, texts: list[str]) -> Cut:
        cut, tokenizer = {text: [text] for text in texts}, self.translator.tokenizer
        long = [text for text in texts if len(text) > LONG_TOKENS]
        for text, tokens in zip(long, tokenizer.encode_sources(long), strict=True):
            if len(tokens) > LONG_TOKENS and (halves := clauses_of(text, tokenizer.src))[1:]:
                pieces = self._shortened(halves)
                cut[text] = [piece for half in halves for piece in pieces[half]]
        return cut

    def _joined(self, cut: Cut, found: Renderings) -> Renderings:
        return rejoined(cut, found, self.translator.tokenizer.tgt, self._as_a_clause)

    def _as_a_clause(self, pieces: list[str], number: int, translation: str) -> str:
        """A model tends to take a clause for a sentence, and to give it a capital and a stop."""
        source = pieces[number].strip()
        if number and source[0].islower():
            translation = self.case.continuing(translation.lstrip(",; ") or translation)
        if number + 1 < len(pieces) and translation[-1] == "." != source[-1]:
            return translation[:-1].rstrip() + source[-1] * (source[-1] in ",;:")
        return translation


def _for_longer(settings: DecodeSettings) -> DecodeSettings:
    """Return the settings of a whole beam that favours longer outputs."""
    beam, penalty = max(settings.beam, DecodeSettings.beam), settings.length_penalty + MORE_PENALTY
    return replace(settings, beam=beam, length_penalty=penalty, prune=0.0, sample=False)


def _has_lost_its_end(text: str, rendering: Rendering) -> bool:
    """Tell whether a long sentence has lost its end, which no search brings back."""
    ends = (text.rfind(each) + len(each) for each in rendering.omitted)
    return len(text) > LONG_CHARACTERS and max(ends, default=0) > 0.9 * len(text)


def _texts_of(found: Renderings) -> dict[str, str]:
    return {source: rendering.text for source, rendering in found.items()}


def _soundest(renderings: Iterable[Rendering]) -> Rendering:
    """Return the first of those with the fewest faults."""
    return min(renderings, key=lambda each: each.faults)
