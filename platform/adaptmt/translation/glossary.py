"""Finding a glossary's terms in a source, and their translations in an output."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

from adaptmt.data.locales import UNSPACED_LETTERS, plain
from adaptmt.data.spans import blanked, markup_in
from adaptmt.data.text import Pair
from adaptmt.translation.words import words_in

# The endings of nouns and adjectives that a term may have in a source, each with what it replaces.
ENDINGS = {
    "en": r"s|(?<=[sxzo])es|(?<=[cs]h)es|ies>y",
    "de": r"e|en|er|es|em|n|s|ern",
    "nl": r"e|en|s",
    "fr": r"s|x|e|es|aux>al",
    "es": r"s|es",
    "pt": r"s|es",
}
SHORTEST_STEM, LONGEST_ENDING = 3, 4
COMPOUNDING = {"de", "nl", "sv", "da", "no", "nb", "fi", "et", "hu", "is", "af"}
SHORTEST_IN_A_COMPOUND = 5
LONGEST_ACRONYM = 4

_HYPHEN = re.compile(r"(?<=\w)-(?=\w)")
_LETTER = rf"[\w--[{UNSPACED_LETTERS}]]"  # of a script that shows where its words end
_LAST_VOWEL = regex.compile(r"(?<=\w{4})[aeiouy\u0103\u0430\u0435\u0438\u0439\u043e\u044c\u044f]$")
# Its particle may stand apart, as in "Wählen Sie es aus".
_GERMAN_VERB = re.compile(
    r"(ab|an|auf|aus|ein|hoch|hinzu|vor|zurück|zu|mit|frei)?([a-zäöüß]{4,})en"
)


class Occurrence(NamedTuple):
    start: int
    end: int
    source: str  # as the glossary has it
    targets: tuple[str, ...]  # the preferred one first
    is_inflected: bool

    @property
    def is_kept(self) -> bool:
        """Whether it is not to be translated."""
        return self.targets[0] == self.source


class Glossary:
    def __init__(self, pairs: Iterable[Pair], src: str, tgt: str) -> None:
        """A term whose translation is the same text is not to be translated."""
        self.tgt, self._terms = plain(tgt), dict[tuple[str, ...], dict[str, list[str]]]()
        for source, target in pairs:
            words = tuple(source[a:b].casefold() for a, b in _words(source))
            spellings = self._terms.setdefault(words, defaultdict(list))
            spellings[source].append(target)
        self._beginnings = {x[:n] for x in self._terms for n in range(1, len(x) + 1)}
        endings = filter(None, ENDINGS.get(plain(src), "").split("|"))
        self._endings = [
            (re.compile(f"{x}$"), y) for x, _, y in (z.partition(">") for z in endings)
        ]
        self.target_endings = [x for x in ENDINGS.get(self.tgt, "").split("|") if x.isalpha()]
        self._stems = lru_cache(2**16)(self._stems_of)

    def __bool__(self) -> bool:
        return bool(self._terms)

    def find(self, text: str, is_a_common_word: Callable[[str], bool]) -> list[Occurrence]:
        """Return the terms in a text, outside its spans. Where two overlap, the longer wins."""
        found, taken = [], set[int]()
        matches = self._matches(blanked(text, markup_in(text), "\n") if self else "", text)
        for each in sorted(matches, key=lambda x: (x.start - x.end, x.is_inflected)):
            written = text[each.start : each.end]
            # The terms IT and WHO are not meant by the words "it" and "who".
            is_acronym = each.source.isupper() and len(each.source) <= LONGEST_ACRONYM
            if is_acronym and not written.startswith(each.source) and is_a_common_word(written):
                continue
            if taken.isdisjoint(place := range(each.start, each.end)):
                found.append(each)
                taken.update(place)
        return sorted(found)

    def uses(self, term: Occurrence, translation: str) -> int:
        """Count the places where a translation has the term, with any ending or in a compound."""
        patterns = (_pattern(each, self.tgt, each == term.source) for each in term.targets)
        return len({found.start() for each in patterns for found in each.finditer(translation)})

    def _matches(self, bare: str, text: str) -> Iterator[Occurrence]:
        partial: list[tuple[int, tuple[str, ...], bool]] = []
        for start, end in _words(bare):
            stems = list(enumerate(self._stems(bare[start:end].casefold())))
            partial = [
                (first, longer, is_inflected or rank > 0)
                for first, words, is_inflected in [*partial, (start, (), False)]
                for rank, stem in stems
                if (longer := (*words, stem)) in self._beginnings
            ]
            for first, words, is_inflected in partial:
                if (spellings := self._terms.get(words)) and "\n" not in bare[first:end]:
                    same = (each for each in spellings if text.startswith(each, first))
                    source = next(same, next(iter(spellings)))
                    yield Occurrence(first, end, source, tuple(spellings[source]), is_inflected)

    def _stems_of(self, word: str) -> Sequence[str]:
        stems = (x.sub(y, word) for x, y in self._endings if x.search(word, SHORTEST_STEM - len(y)))
        return [word, *stems]


def _words(text: str) -> list[tuple[int, int]]:
    """A hyphen between words is as good as a space."""
    return words_in(_HYPHEN.sub(" ", text))


@lru_cache(2**12)
def _pattern(target: str, language: str, is_a_name: bool) -> regex.Pattern[str]:
    """Return the pattern for a target term. A name that is not translated keeps its letters."""
    words = [regex.escape(target[a:b]) for a, b in _words(target)]
    words = [regex.sub("['\u2019]", "['\u2019]", each) for each in words]
    if not is_a_name and language not in COMPOUNDING:
        words = [_LAST_VOWEL.sub(r"(?:\g<0>|(?=\\w))", each) for each in words]
    ending = rf"{_LETTER}{{0,{1 if is_a_name else LONGEST_ENDING}}}"
    pattern = rf"{ending}[\s-]?".join(words)
    if is_a_name or language not in COMPOUNDING or len(target) < SHORTEST_IN_A_COMPOUND:
        pattern = rf"(?<!{_LETTER}(?={_LETTER})){pattern}{ending}(?!(?<={_LETTER}){_LETTER})"
    if language == "de" and not is_a_name and (verb := _GERMAN_VERB.fullmatch(target)):
        particle, stem = verb[1] or "", verb[2]
        pattern += rf"|\b{particle}(?:ge|zu)?{stem}(?:e?t|en)"
        pattern += rf"|\b{stem}e?[nt]?\b(?=.* {particle}\b)" * bool(particle)
    return regex.compile(pattern, regex.V1 | regex.IGNORECASE)
