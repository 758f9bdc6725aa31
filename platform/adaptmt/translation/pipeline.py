"""The one pipeline: from lines to texts, to sentences, to plain sentences, and back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from adaptmt.data.normalising import normalised
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.translation.casing import Truecaser
from adaptmt.translation.glossary import Glossary
from adaptmt.translation.memory import TranslationMemory
from adaptmt.translation.protecting import SentenceTranslator
from adaptmt.translation.rendering import (
    Rendering,
    Renderings,
    Segment,
    distinct,
    pieces_in,
    rejoined,
)
from adaptmt.translation.retrying import Retries
from adaptmt.translation.segmenting import sentences_of
from adaptmt.translation.structure import rebuilt, texts_in, tidied
from adaptmt.translation.terms import Terms
from adaptmt.translation.typography import Plain, escaped, with_no_break_spaces

Translate = Callable[[list[str]], Renderings]


class Pipeline:
    def __init__(self, translator: Translator) -> None:
        self.memory: TranslationMemory | None = None
        self.glossary = Glossary((), translator.tokenizer.src, translator.tokenizer.tgt)
        self._translator, self._tokenizer = translator, translator.tokenizer
        self._sentences, self._case = SentenceTranslator(translator), Truecaser(self._tokenizer)

    def render(
        self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0
    ) -> list[Rendering]:
        retries = Retries(self._translator, self._sentences, self._case, settings, seed)
        checked = partial(retries.translate, memory=self.memory)
        translate = partial(self._terms.translate, translate=checked)
        lines = [tidied(each) for each in lines]
        found = self._exact(each for each in lines if "\t" not in each)
        texts = {line: texts_in(line) for line in lines if line not in found}
        by_text = self._paragraphs(distinct(x for each in texts.values() for x in each), translate)
        for line, some in texts.items():
            outputs = {each: escaped(by_text[each].text, line) for each in some}
            text = rebuilt(line, outputs.__getitem__)
            found[line] = Rendering.of(text, [by_text[each] for each in some])
        return [found[line]._replace(spans=self._spans_in(line)) for line in lines]

    def _paragraphs(self, texts: list[str], translate: Translate) -> Renderings:
        """A text stays whole if a stored pair can lead the model through all its sentences."""
        found = self._exact(texts)
        plain = {text: normalised(text) for text in texts if text not in found}
        src, prompts = self._tokenizer.src, self._tokenizer.prompts
        cut = {each: sentences_of(each, src, prompts) for each in plain.values()}
        exact = self._exact(pieces_in(cut))
        if self.memory:
            new = [x for x, y in cut.items() if y[1:] and not any(z.strip() in exact for z in y)]
            cut |= {each: [each] for each in self.memory.fuzzy(new)}
        sentences = self._formatted([x for x in pieces_in(cut) if x not in exact], translate)
        joined = rejoined(cut, sentences | exact, self._tokenizer.tgt)
        return found | {
            text: joined[x]._replace(text=with_no_break_spaces(text, joined[x].text))
            for text, x in plain.items()
        }

    def _formatted(self, sentences: list[str], translate: Translate) -> Renderings:
        """The model gets each sentence as plain text, and word alignment puts its tags back."""
        plain = {each: Plain.of(each, self._case.is_a_common_word) for each in sentences}
        found = self._exact(x.text for sentence, x in plain.items() if x.text != sentence)
        inputs = self._inputs(distinct(x.text for x in plain.values() if x.text not in found))
        outputs = translate(distinct(inputs.values()))
        found |= {text: outputs[each] for text, each in inputs.items()}
        tagged = distinct(each.text for each in plain.values() if each.formatted.marks)
        pairs = [(inputs.get(each, each), found[each].text) for each in tagged]
        alignments = dict(zip(tagged, self._sentences.aligner.align(pairs), strict=True))

        def restored(each: Plain) -> Rendering:
            rendering, alphabet = found[each.text], self._sentences.alphabet
            text = each.restored(rendering.text, alignments.get(each.text), alphabet)
            return rendering._replace(text=text)

        return {sentence: restored(each) for sentence, each in plain.items()}

    def _inputs(self, texts: list[str]) -> dict[str, str]:
        """Put texts into sentence case, unless a datastore has them much as they are."""
        inputs = {text: self._case.in_sentence_case(text) for text in texts}
        if self.memory:
            inputs |= {x: x for x in self.memory.fuzzy([x for x in texts if inputs[x] != x])}
        # With a capital and without its colon, an order to the model is only a sentence.
        prompts = self._tokenizer.prompts
        orders = (text for text, x in inputs.items() if prompts and prompts.match(x))
        return inputs | {x: x[0].upper() + inputs[x][1:].removesuffix(":") for x in orders}

    def _exact(self, texts: Iterable[str]) -> Renderings:
        """Return the stored translations, except those that go against the glossary."""
        found = dict[str, Rendering]()
        if not self.memory:
            return found
        for text in distinct(texts):
            if match := self.memory.exact_match(source := normalised(text)):
                stored = Rendering(match.pair[1], [Segment(source, is_exact=True)])
                if not (checked := self._terms.checked(source, stored)).unused:
                    found[text] = checked
        return found

    def _spans_in(self, line: str) -> list[str]:
        return [x.text for x in self._sentences.alphabet.spans_in(line) if x.kind != "message"]

    @property
    def _terms(self) -> Terms:
        return Terms(self.glossary, self._translator, self._case.is_a_common_word)
