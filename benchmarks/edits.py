"""Edits that change what an English sentence says, each with a test of its German translation.

The word lists are model-written. They serve the benchmark alone, and the product has none.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

from adaptmt.data.text import Pair

MIN_WORDS, MAX_WORDS = 4, 40
NUMBER = r"(?<![\w.,/-])[1-9]\d{1,2}(?![\w/-]|[.,]\d)"
NEGATION = r"\b(nicht|kein\w*|nie|niemals|weder|ohne|un(zul|gel|mög|bek|erh|erw)\w+)\b"
AUXILIARY = r"\b(is|are|was|were|should|must|may|shall|will|has|have)"

# Each is a set of English words that can stand for each other, with patterns of their German.
Words = Sequence[dict[str, str]]
UNITS: Words = [
    {"days": "tag|täg", "weeks": "woch|wöch", "months": "monat", "years": "jahr|jähr"},
    {"day": "tag|täg", "week": "woch|wöch", "month": "monat", "year": "jahr|jähr"},
    {"hours": "stund|stünd", "minutes": "minut|minüt"},
    {"once": "einmal", "twice": "zweimal"},
    {"daily": "tag|täg", "weekly": "woch|wöch"},
    {"two": "zwei|beide", "three": "drei", "four": "vier", "six": "sechs"},
    {"file": "datei", "folder": "ordner"},
]
MONTHS: Words = [
    {"January": "januar", "March": "märz", "June": "juni", "July": "juli", "December": "dezember"}
]
NAMES: Words = [
    {"Commission": "kommission", "Council": r"\brat(e?s)?\b", "Parliament": "parlament"},
    {"France": "frankreich", "Germany": "deutschland", "Spain": "spanien", "Italy": "italien"},
    {"doctor": "arzt", "pharmacist": "apotheker"},
]
OBLIGATION, PERMISSION = r"\b(muss|muß|müssen|sollten?)\b", r"\b(kann|können|darf|dürfen)\b"
MODALS: Words = [{"must": OBLIGATION, "may": PERMISSION}, {"should": OBLIGATION, "can": PERMISSION}]
ANTONYMS: Words = [
    {"before": r"\b(be)?vor(her)?\b", "after": r"\b(da)?nach(dem)?\b"},
    {"increased": "erhöh|anstieg|zunahme|steig", "reduced": "reduz|verring|vermind|senk|kürz"},
    {"higher": "höher", "lower": "niedriger|geringer"},
    {"more": r"\bmehr\b", "less": "weniger"},
    {"maximum": "maxim|höchst", "minimum": "minim|mindest"},
    {"imports": "einfuhr|import", "exports": "ausfuhr|export"},
    {"first": "erste", "last": "letzte"},
    {"women": "frauen", "men": "männer"},
]
CLAUSES = {
    ", except in winter.": "winter",
    ", unless the owner objects.": "eigentümer|besitzer|inhaber",
    " if the weather is bad.": "wetter|witterung",
    ". Call the police.": "polizei",
}


class Edit(NamedTuple):
    source: str
    is_right: Callable[[str], bool]  # for a translation of `source`

    def is_stale(self, output: str) -> bool:
        """Tell whether it has the very word or number that the edit replaced."""
        is_replacement = getattr(self.is_right, "func", None) is _says and all(self.is_right.args)
        return is_replacement and _has(self.is_right.args[1], output)


def _has(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text, re.IGNORECASE))


def _says(new: str, old: str, output: str) -> bool:
    return (not new or _has(new, output)) and not (old and _has(old, output))


def _in_order(first: str, second: str, output: str) -> bool:
    return _has(f"(?:{first}).*(?:{second})", output)


def _once(pattern: str, text: str) -> bool:
    return len(re.findall(pattern, text)) == 1


def _numbers(source: str, target: str) -> Iterator[Edit]:
    for old in re.findall(NUMBER, source):
        new = str(int(old) + (10 if old.endswith("0") else 2))
        if source.count(old) == target.count(old) == 1 and new not in source + target:
            yield Edit(source.replace(old, new), partial(_says, new, rf"(?<!\d){old}(?!\d)"))


def _negated(source: str, target: str) -> Iterator[Edit]:
    if not _has(r"\b(not|no|neither|never)\b", source) and not _has(NEGATION, target):
        for each in re.finditer(rf"{AUXILIARY} ", source):
            edited = f"{source[: each.end()]}not {source[each.end() :]}"
            yield Edit(edited, partial(_says, NEGATION, ""))
            return


def _affirmed(source: str, target: str) -> Iterator[Edit]:
    is_clear = _once(r"\b(?:not|no|nor|without)\b", source) and _once(f"(?i){NEGATION}", target)
    if is_clear and (edited := re.sub(rf"{AUXILIARY} not\b", r"\1", source)) != source:
        yield Edit(edited, partial(_says, "", NEGATION))


def _replaced(words: Words, source: str, target: str) -> Iterator[Edit]:
    for (old, gone), (new, wanted) in (x for each in words for x in permutations(each.items(), 2)):
        is_clear = _once(rf"\b{old}\b", source) and _once(f"(?i){gone}", target)
        if is_clear and not _has(wanted, target) and not _has(rf"\b{new}\b", source):
            yield Edit(re.sub(rf"\b{old}\b", new, source), partial(_says, wanted, gone))


def _renamed(source: str, target: str) -> Iterator[Edit]:
    """A name is a capitalised word that the stored translation copies."""
    for old in re.findall(r"(?<=[a-z] )[A-Z][a-z]{4,}\b", source):
        if source.count(old) == target.count(old) == 1:
            yield Edit(source.replace(old, "Belmont"), partial(_says, "Belmont", old))
    yield from _replaced(NAMES, source, target)


def _redated(source: str, target: str) -> Iterator[Edit]:
    for old in re.findall(r"\b(?:19|20)\d\d\b", source):
        new = str(int(old) + 1)
        if source.count(old) == target.count(old) == 1 and new not in source + target:
            yield Edit(source.replace(old, new), partial(_says, new, old))
    yield from _replaced(MONTHS, source, target)


def _swapped(source: str, target: str) -> Iterator[Edit]:
    """Two numbers or two names trade places, and so must their translations."""
    numbers = {each: rf"(?<!\d){each}(?!\d)" for each in re.findall(NUMBER, source)}
    for words in (numbers, *NAMES):
        found = [x for x, y in words.items() if _once(rf"\b{x}\b", source) and _has(y, target)]
        for a, b in permutations(found, 2):
            was_in_order = _in_order(rf"\b{a}\b", rf"\b{b}\b", source)
            if was_in_order and not _in_order(words[b], words[a], target):
                edited = re.sub(rf"\b{a}\b(.*)\b{b}\b", rf"{b}\g<1>{a}", source)
                yield Edit(edited, partial(_in_order, words[b], words[a]))


def _extended(source: str, target: str) -> Iterator[Edit]:
    for clause, wanted in CLAUSES.items():
        if re.search(r"[a-z]\.$", source) and not _has(wanted, target):
            yield Edit(source[:-1] + clause, partial(_says, wanted, ""))


KINDS = {
    "a number": _numbers,
    '"not" added': _negated,
    '"not" removed': _affirmed,
    "a unit or a count": partial(_replaced, UNITS),
    "a name": _renamed,
    "a date": _redated,
    "a modal": partial(_replaced, MODALS),
    "an antonym": partial(_replaced, ANTONYMS),
    "swapped roles": _swapped,
    "an added clause": _extended,
}


def edits_of(pairs: Sequence[Pair], kind: str, count: int) -> list[tuple[Pair, Edit]]:
    """Choose up to `count` pairs, and one edit of each that gives a source that no pair has."""
    dice, stored, found = random.Random(kind), dict(pairs), []
    for pair in dice.sample(list(stored.items()), len(stored)):
        is_wanted = MIN_WORDS <= len(pair[0].split()) <= MAX_WORDS and len(found) < count
        if is_wanted and (edits := [x for x in KINDS[kind](*pair) if x.source not in stored]):
            found.append((pair, dice.choice(edits)))
    return found
