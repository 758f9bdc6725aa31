"""The pipeline cuts each line into sentences, translates and checks them, and joins them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from adaptmt.decoding.search import Scorer
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.translation.contrast import shortfalls
from adaptmt.translation.memory import TranslationMemory
from adaptmt.translation.protecting import SentenceTranslator
from adaptmt.translation.rendering import Rendering, Segment
from adaptmt.translation.segmenting import clauses_of, sentences_of

TOLERANCE = 0.5  # of a shortfall, in nats

Cut = dict[str, list[str]]  # texts, each with the pieces that join up to it
Renderings = dict[str, Rendering]
Translate = Callable[[list[str], Scorer | None], Renderings]


class Pipeline:
    def __init__(self, translator: Translator, memory: TranslationMemory | None = None) -> None:
        self._sentences, self._memory = SentenceTranslator(translator), memory
        self._translator = translator
        self._src, self._tgt = translator.tokenizer.src, translator.tokenizer.tgt

    def render(
        self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0
    ) -> list[Rendering]:
        """Translate lines. Their white space must be normalised already."""
        translate = partial(self._sentences.translate, settings=settings, seed=seed)
        cut = self._by_sentence(lines)
        if memory := self._memory:
            exact = memory.exact(dict.fromkeys([*cut, *_pieces_in(cut)]))
            new = (x for x, pieces in cut.items() if not any(y.strip() in exact for y in pieces))
            whole = memory.like_paragraphs([each for each in new if len(cut[each]) > 1])
            cut |= {each: [each] for each in (*whole, *exact) if each in cut}
            texts = [each for each in _pieces_in(cut) if each not in exact]
            found = self._retrieving(texts, translate, memory)
            found |= {text: self._exactly(text, target) for text, target in exact.items()}
        else:
            found = self._alone(_pieces_in(cut), translate)
        found = self._joined(cut, found)
        return [found[line] for line in lines]

    def _retrieving(
        self, texts: list[str], translate: Translate, memory: TranslationMemory
    ) -> Renderings:
        """An output in doubt is made again with cautious retrieval, and at last with none."""
        first = translate(texts, memory.scorer)
        rivals = memory.rivals(_texts_of(first))
        tries: dict[str, list[tuple[Rendering, float]]] = {text: [] for text in texts}

        def doubted(found: Renderings) -> list[str]:
            lacking = shortfalls(self._translator, _texts_of(found), rivals)
            for text, rendering in found.items():
                tries[text].append((rendering, lacking[text]))
            return [k for k, x in found.items() if x.numbers or x.is_cut or lacking[k] > TOLERANCE]

        cut = {x: clauses_of(x) if first[x].numbers else [x] for x in doubted(first)}
        second = self._joined(cut, translate(_pieces_in(cut), memory.cautious_scorer))
        cut = self._by_sentence(doubted(second))
        doubted(self._joined(cut, self._alone(_pieces_in(cut), translate)))
        # Where the model's own output falls short too, the difference changes no translation.
        return {
            text: _soundest(x for x, lack in some if lack <= some[-1][1] + TOLERANCE)
            for text, some in tries.items()
        }

    def _alone(self, texts: list[str], translate: Translate) -> Renderings:
        """A model mostly loses a number by skipping a clause, so it is given the clauses apart."""
        found = translate(texts, None)
        cut = {x: clauses for x in texts if found[x].numbers and (clauses := clauses_of(x))[1:]}
        again = self._joined(cut, translate(_pieces_in(cut), None))
        return found | {text: _soundest([found[text], again[text]]) for text in cut}

    def _exactly(self, text: str, target: str) -> Rendering:
        spans = [each.text for each in self._sentences.alphabet.spans_in(text)]
        return Rendering(target, [Segment(text, is_exact=True)], spans)

    def _by_sentence(self, texts: Iterable[str]) -> Cut:
        return {text: sentences_of(text, self._src) for text in texts}

    def _joined(self, cut: Cut, found: Renderings) -> Renderings:
        return {
            text: Rendering.of(pieces, [found[each.strip()] for each in pieces], self._tgt)
            for text, pieces in cut.items()
        }


def _pieces_in(cut: Cut) -> list[str]:
    return [*dict.fromkeys(each.strip() for pieces in cut.values() for each in pieces)]


def _texts_of(found: Renderings) -> dict[str, str]:
    return {source: rendering.text for source, rendering in found.items()}


def _soundest(renderings: Iterable[Rendering]) -> Rendering:
    """Return the first of those that end and have the fewest unmatched numbers."""
    return min(renderings, key=lambda each: (each.is_cut, len(each.numbers)))
