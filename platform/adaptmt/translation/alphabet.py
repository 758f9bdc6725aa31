"""The characters that a model cannot read or write."""

import unicodedata
from functools import lru_cache

import regex

from adaptmt.data.locales import plain
from adaptmt.data.spans import Span, blanked, markup_in
from adaptmt.models.tokenizer import Tokenizer

UNKNOWN = "\uffff"  # marks a token that is no character; Unicode keeps this one for such uses
MICRO = "\u00b5"
INSIDE_WORDS = "`\u00b4\u02bc\u2010\u2011\u2018\u2019"  # apostrophes and hyphens
# T5 writes these languages, and lacks these letters. With each, what follows it as an initial.
CAPITALS = {
    "de": {"Ö": r"[dfkz]|l(?![tp])|st(?!h|en?$)|rt", "Ä": ""},
    "fr": {"Ê": "t", "Ç": "a", "Â": "", "È": "re", "Ô": "t", "À": "$"},
    "ro": {"Ț": "[aă]r|in", "Ș": "", "Ă": "[ls]", "Â": "$"},
}
UNITS = {MICRO: r"(g|m|mol|s)$"}  # without it a dose would be a million times too large
SHORT_WORD = 3  # such as a unit, which goes with its exponent

_WORD = regex.compile(r"[\p{Cased}\p{M}\d]+")
_GRAPHEME = regex.compile(r"\X")
_BROKEN_WORD = regex.compile(rf"(?<!\w)(?=\w*{UNKNOWN}\p{{L}}|\w*\p{{L}}{UNKNOWN})[\w{UNKNOWN}]+")


class Alphabet:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._is_lost = lru_cache(2**16)(self._loses)
        initials = UNITS | CAPITALS.get(plain(tokenizer.tgt), {})
        self._initials = {k: x for k, x in initials.items() if self._is_lost(k)}
        self.shadow = lru_cache(2**12)(self._shadow)

    def spans_in(self, line: str) -> list[Span]:
        """Return the markup, and the other text that the tokenizer would lose."""
        markup, lost = markup_in(line), set(filter(self._is_lost, set(line)))
        if not lost:
            return markup
        rest = blanked(line, markup)
        is_marked = [False] * len(rest)
        for start, end in self._lost_in(rest, lost):
            is_marked[start:end] = [True] * (end - start)
        runs = regex.finditer("x+", "".join(" x"[each] for each in is_marked))
        found = (Span(x.start(), x.end(), line[x.start() : x.end()], "characters") for x in runs)
        return sorted([*markup, *found])

    def can_read(self, text: str) -> bool:
        return not any(map(self._is_lost, set(text)))

    def mended(self, output: str, source: str) -> str:
        """Replace unknown tokens. In a word, one is most likely a capital that the model lacks."""
        if UNKNOWN not in output:
            return output
        copies = {self.shadow(x): x for x in _WORD.findall(source) if any(map(self._is_lost, x))}
        output = _BROKEN_WORD.sub(lambda x: copies.get(x[0]) or self._spelt(x[0]), output)
        return " ".join(output.replace(UNKNOWN, "").split())

    def _lost_in(self, text: str, lost: set[str]) -> list[tuple[int, int]]:
        found = []
        words = {at: x.span() for x in _WORD.finditer(text) for at in range(*x.span())}
        for grapheme in _GRAPHEME.finditer(text):
            (start, end), character = grapheme.span(), grapheme[0][0]
            if not any(x in lost and unicodedata.category(x) != "Cf" for x in grapheme[0]):
                continue
            before, after = words.get(start - 1), words.get(end)
            if start in words:
                start, end = words[start]
                # A word with such a capital is ordinary text, which must still be translated.
                if end - start > 1 and all(map(self._has_lower, lost & set(text[start:end]))):
                    continue
            elif character in INSIDE_WORDS and before and after:
                continue
            elif character.isnumeric() and before and start - before[0] <= SHORT_WORD:
                start = before[0]
            found.append((start, max(end, grapheme.end())))
        return found

    def _loses(self, character: str) -> bool:
        """Tell whether a character is unknown, or normalised into one that means another thing."""
        if character.isspace():
            return False
        folded = unicodedata.normalize("NFKC", character)
        own, other, initial = self._tokenizer.encode_sources([character, folded, f"{character}a"])
        is_symbol = unicodedata.category(character)[0] in "NS" or character == MICRO
        is_only_width = unicodedata.east_asian_width(character) in "FH"
        is_folded = folded != character and own == other and is_symbol and not is_only_width
        # BPE has other tokens for the ends of words, and may lack only that one.
        return is_folded or all(self._tokenizer.unknown in each for each in (own, initial))

    def _has_lower(self, character: str) -> bool:
        return character.lower() != character and not any(map(self._is_lost, character.lower()))

    def _shadow(self, text: str) -> str:
        """Return what the model writes when it copies this."""
        return self._tokenizer.decode(self._tokenizer.encode_targets([text])[0], UNKNOWN)

    def _spelt(self, word: str) -> str:
        if not word.isupper():
            fitting = (k for k, x in self._initials.items() if regex.match(x, word[1:]))
            return next(fitting, "") + word[1:] if word[0] == UNKNOWN else word
        # In a word of capitals, it is the one that makes the word that the tokenizer knows best.
        candidates = [word.replace(UNKNOWN, each) for each in self._initials if each.isupper()]
        if not candidates:
            return word
        encoded = self._tokenizer.encode_targets([each.lower() for each in candidates])
        return min(zip(map(len, encoded), map(sum, encoded), candidates, strict=True))[2]
