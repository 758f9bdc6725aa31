"""Cutting a line into sentences. Models learn from single ones, and skip some when given more."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from adaptmt.data.locales import plain
from adaptmt.decoding.splitting import BETWEEN_WORDS, halved
from adaptmt.translation.spans import Span, blanked, markup_in, replaced

# Quotations and brackets are kept whole up to this length.
LONG_CHARACTERS = 250
MOST_CHARACTERS = 2000  # more than any model takes, so cutting there loses nothing
SHORTEST_CUT_CHARACTERS = 60  # a shorter sentence is not cut into clauses
UNSPACED = {"zh", "yue", "ja"}  # no space follows a full stop

_MAY_END = re.compile(
    r"[.!?][^\s\w]{0,4}[\s<]|[\u0589\u061f\u06d4\u0964\u104b\u1362\u17d4\u3002\uff01\uff1f]."
)
_CLAUSE_END = re.compile(r"[,;:\u060c\u061b](?= )(?!(?<=\d.) \d)|[\u3001\uff0c\uff1a\uff1b]")
_BRACKETS = re.compile(r"""["()\[\]\u00ab\u00bb\u201c-\u201f\u300c-\u300f]|(?<!\w)['\u2018]""")


def sentences_of(line: str, language: str) -> list[str]:
    """They join up to the line, spaces included."""
    if len(line) <= MOST_CHARACTERS and not _MAY_END.search(line):
        return [line]
    markup = markup_in(line)
    fills = ((x.start, x.end, (" " if x.kind == "tag" else "X") * len(x.text)) for x in markup)
    text, cuts = replaced(line, fills), [0]
    for end in [*_ends(text, language), len(text)]:
        start = cuts[-1]
        if end - start > LONG_CHARACTERS:
            cuts += [start + each for each in _ends(_BRACKETS.sub(" ", text[start:end]), language)]
        cuts.append(end)
    cuts = _shortened(cuts, line, markup)
    edges = sorted({0, *_after_closers(line, cuts[1:-1], markup), len(line)})
    return [line[start:end] for start, end in pairwise(edges)]


def clauses_of(sentence: str) -> list[str]:
    """Cut at the comma, colon or semicolon nearest to the middle, if one lies well inside.

    One outside brackets is preferred. The pieces join up to the sentence.
    """
    text, size = blanked(sentence, markup_in(sentence), "X"), len(sentence)
    cuts = [x.end() for x in _CLAUSE_END.finditer(text) if size / 8 < x.end() < 7 * size / 8]

    def drawbacks(cut: int) -> tuple[bool, float]:
        return text.count("(", 0, cut) > text.count(")", 0, cut), abs(cut - size / 2)

    if size < SHORTEST_CUT_CHARACTERS or not cuts:
        return [sentence]
    cut = min(cuts, key=drawbacks)
    return [sentence[:cut], sentence[cut:]]


def joined(sources: Sequence[str], translations: Sequence[str], language: str) -> str:
    parts = list(translations[:1])
    for before, source, translation in zip(sources, sources[1:], translations[1:], strict=False):
        was_tight = not source[0].isspace() and (before[-1] == ">" or source[0] == "<")
        is_tight = was_tight or (plain(language) in UNSPACED and not parts[-1][-1:].isascii())
        parts += [" " * (not is_tight), translation]
    return "".join(parts)


def _ends(text: str, language: str) -> list[int]:
    """Return where each sentence ends, except the last."""
    import sentencex

    found = sentencex.get_sentence_boundaries(plain(language), text)
    ends = [x["start_index"] + len(x["text"].rstrip()) for x in found if x["text"].strip()]
    # `Ctrl+Q.Then` and `1.a` are not cut, in scripts that put a space after a sentence.
    return [x for x in ends[:-1] if text[x].isspace() or not text[x - 1].isascii()]


def _shortened(cuts: Sequence[int], line: str, markup: Sequence[Span]) -> list[int]:
    """Add cuts between words. Restoring spans takes time in the square of their number."""
    text = blanked(line, markup, "X")
    sentences = (text[start:end] for start, end in pairwise(cuts))
    pieces = (halved(x, lambda y: len(y) <= MOST_CHARACTERS, BETWEEN_WORDS) for x in sentences)
    return [0, *accumulate(len(piece) for each in pieces for piece in each)]


def _after_closers(line: str, cuts: Sequence[int], markup: Sequence[Span]) -> list[int]:
    """A sentence keeps the tags and quote marks that close right after it."""
    closers, moved = {x.start: x.end for x in markup if x.closes}, []
    for cut in cuts:
        while cut in closers or _BRACKETS.match(line, cut):
            cut = closers.get(cut, cut + 1)
        if cut < len(line) and line[cut:].strip():
            moved.append(cut)
    return moved
