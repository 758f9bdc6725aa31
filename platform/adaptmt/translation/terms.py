"""Making a translation use the glossary's terms.

A term that the model does not use by itself is written into the source, in the target language. The
model mostly copies it, inflects it, and makes the sentence agree with it. If not, it gets a mask.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum

from adaptmt.data.spans import replaced
from adaptmt.decoding.translator import Translator
from adaptmt.retrieval.forcing import log_likelihoods
from adaptmt.translation.glossary import Glossary, Occurrence
from adaptmt.translation.rendering import Rendering, Renderings, distinct

MASK = "`\ufdd3{}`"  # it passes for inline code, which the model never sees
MOST_TRIES = 3
ROMANCE = "fr", "es", "pt"
PREPOSITIONS = "d['\u2019]|(?:de|du|des|del|d[oa]s?|à|a|en|em|par|pour|por|para|sur) "


class Insistence(IntEnum):
    NONE, WRITTEN_IN, MASKED = range(3)


Levels = dict[Occurrence, Insistence]


class Terms:
    def __init__(
        self, glossary: Glossary, translator: Translator, is_a_common_word: Callable[[str], bool]
    ) -> None:
        self._glossary, self._translator = glossary, translator
        self._is_a_common_word = is_a_common_word

    def translate(
        self, texts: list[str], translate: Callable[[list[str]], Renderings]
    ) -> Renderings:
        found, forced = translate(texts), dict[str, list[Occurrence]]()
        terms = {x: some for x in texts if (some := self._glossary.find(x, self._is_a_common_word))}
        levels = {text: dict.fromkeys(some, Insistence.NONE) for text, some in terms.items()}
        latest = {text: found[text].text for text in terms}
        found |= {text: self._counted(terms[text], found[text]) for text in terms}
        for _ in range(MOST_TRIES):
            wanting = [x for x in latest if found[x].unused and self._insist(levels[x], latest[x])]
            sources = {text: _rewritten(text, levels[text], self._glossary.tgt) for text in wanting}
            outputs, latest = translate(distinct(sources.values())) if sources else {}, {}
            for text, source in sources.items():
                new = self._counted(terms[text], _unmasked(text, levels[text], outputs[source]))
                # A term is worth no broken sentence, nor one that is left in its own language.
                is_copied = outputs[source].text == source and len(source.split()) > 2
                is_broken = new.guessed > found[text].guessed or new.is_cut > found[text].is_cut
                is_broken |= is_copied and Insistence.WRITTEN_IN in levels[text].values()
                latest[text] = "" if is_broken else new.text
                if not is_broken and len(new.unused) < len(found[text].unused):
                    found[text], forced[text] = new, [x for x, y in levels[text].items() if y]
        return found | self._inflected(forced, found)

    def checked(self, text: str, rendering: Rendering) -> Rendering:
        return self._counted(self._glossary.find(text, self._is_a_common_word), rendering)

    def _counted(self, terms: Sequence[Occurrence], rendering: Rendering) -> Rendering:
        unused = [(x.source, x.targets[0]) for x in self._lacking(terms, rendering.text)]
        return rendering._replace(terms=len(terms), unused=unused)

    def _lacking(self, terms: Sequence[Occurrence], translation: str) -> list[Occurrence]:
        """A term is needed as often as the source has it."""
        needed, lacking = Counter[tuple[str, ...]](), []
        for term in terms:
            needed[term.targets] += 1
            if needed[term.targets] > self._glossary.uses(term, translation):
                lacking.append(term)
        return lacking

    def _insist(self, levels: Levels, translation: str) -> bool:
        """Raise the level of each term that is lacking, and tell whether any could be raised."""
        lacking = {each.targets for each in self._lacking([*levels], translation)}
        raised = [x for x, y in levels.items() if x.targets in lacking and y < Insistence.MASKED]
        for term in raised:
            was_written_in = levels[term] or term.is_kept
            levels[term] = Insistence.MASKED if was_written_in else Insistence.WRITTEN_IN
        return bool(raised)

    def _inflected(self, forced: dict[str, list[Occurrence]], found: Renderings) -> Renderings:
        """A plural that was forced gets the ending that the model finds likeliest in its place."""
        texts = {text: found[text].text for text in forced}
        waiting = {
            k: [x for x in some if x.is_inflected and not x.is_kept] for k, some in forced.items()
        }
        while waiting := {text: some for text, some in waiting.items() if some}:
            pairs = [
                (text, variant)
                for text, some in waiting.items()
                for variant in self._variants(some.pop().targets[0], texts[text])
            ]
            examples = self._translator.tokenizer.encode_pairs(pairs)
            scores = (
                float(x.sum()) for x in log_likelihoods(self._translator, [*examples.values()])
            )
            texts |= dict(pairs[n] for _, n in sorted(zip(scores, examples, strict=True)))
        return {text: found[text]._replace(text=each) for text, each in texts.items()}

    def _variants(self, target: str, translation: str) -> list[str]:
        """Return the translation with each ending on a term that was only copied."""
        places = list(re.finditer(rf"(?i)(?<={re.escape(target)})s?(?![\w-])", translation))
        is_last_inflected = " " not in target or self._glossary.tgt not in ROMANCE
        endings = (
            ("", *self._glossary.target_endings) if len(places) == 1 and is_last_inflected else ()
        )
        return [replaced(translation, [(*places[0].span(), each)]) for each in endings]


def _rewritten(text: str, levels: Levels, tgt: str) -> str:
    forms = (
        (term, MASK.format(number) if level is Insistence.MASKED else _written_in(text, term, tgt))
        for number, (term, level) in enumerate(levels.items())
        if level
    )
    return replaced(text, ((term.start, term.end, form) for term, form in forms))


def _unmasked(text: str, levels: Levels, rendering: Rendering) -> Rendering:
    translation = rendering.text
    for number, term in enumerate(levels):
        mask, target = MASK.format(number), _target(text, term)
        first = target if term.is_kept or not translation.startswith(mask) else _capitalised(target)
        translation = translation.replace(mask, first)
    return rendering._replace(text=translation)


def _target(text: str, term: Occurrence) -> str:
    """Return the preferred translation. A name or a loanword keeps the source's ending."""
    target, written = term.targets[0], text[term.start : term.end]
    is_borrowed = term.is_inflected and written.casefold().startswith(term.source.casefold())
    return target + written[len(target) :] * (
        is_borrowed and target.casefold() == term.source.casefold()
    )


def _written_in(text: str, term: Occurrence, tgt: str) -> str:
    """A plural keeps its s, from which the model makes the target language's own plural."""
    target = _target(text, term)
    if term.is_inflected and text[term.end - 1] == "s":
        # In a Romance term the noun and its adjectives come first, as in "notes de frais".
        head, *rest = re.split(f"(?= (?:{PREPOSITIONS}))", target, maxsplit=1)
        plural = re.sub(r"(?<=[^\Wsx])(?= |$)", "s", head) + "".join(rest)
        target = plural if tgt in ROMANCE else target.removesuffix("s") + "s"
    return _capitalised(target) if not term.start and text[0].isupper() else target


def _capitalised(target: str) -> str:
    return target[0].upper() + target[1:] if target.split()[0].islower() else target
