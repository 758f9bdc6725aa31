"""Cutting a line into sentences. Models learn from single ones, and skip some when given more."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from adaptmt.data.formatting import FORMATTING
from adaptmt.data.locales import plain
from adaptmt.data.spans import Span, blanked, markup_in, replaced
from adaptmt.decoding.splitting import BETWEEN_WORDS, halved

# Quotations and brackets are kept whole up to this length.
LONG_CHARACTERS = 250
MOST_CHARACTERS = 2000  # more than any model takes, so cutting there loses nothing
SHORTEST_CUT_CHARACTERS = 60  # a shorter sentence is not cut into clauses
# The words that begin a clause, for a sentence that has no comma to be cut at.
CONJUNCTIONS = {
    "en": "and|or|but|which|that|where|when|if|unless|because|while|whereas|although|who|until",
    "de": "und|oder|sowie",
    "fr": "et|ou|mais|qui|que|dont|lorsque|si",
    "es": "y|o|pero|que|cuando|si|porque",
    "it": "e|o|ma|che|quando|se",
    "pt": "e|ou|mas|que|quando|se|porque",
    "nl": "en|of|maar|die|dat|als|omdat",
    "ro": "și|sau|dar|care|dacă|când",
}
UNSPACED = {"zh", "yue", "ja"}  # no space follows a full stop

_MAY_END = re.compile(
    r"[.!?][^\s\w]{0,4}[\s<]|[\u0589\u061f\u06d4\u0964\u104b\u1362\u17d4\u3002\uff01\uff1f]."
)
_CLAUSE_END = r"[,:\u060c\u061b](?= )(?!(?<=\d.) \d)|[\u3001\uff0c\uff1a]"
# Abbreviations that end no sentence if a number follows, as in "para. 2".
_BEFORE_A_NUMBER = re.compile(
    r"\b(?:(?:sub)?(?:par|para|sec|sect)s?|(?:art|fig|no|vol|pt|eq|ref|reg|col|chap|ch)s?|pp?|ll?"
    r"|tab|tbl|ver|rev|ed|app|approx|ca|cf|max|min|incl|excl|tel|ext|doc|dir|ann|rec|cl|lit"
    r"|jan|feb|apr|jun|jul|aug|sept?|oct|nov|dec|nr|abs|abb|anh|kap|bd|ziff|rn|s|al|alin|pág|núm)"
    r"\. \d$",
    re.IGNORECASE,
)
_SEMICOLON, _BETWEEN_WORDS = r";(?= )|\uff1b", r"(?<=\w{4})(?= \w)"
_BRACKETS = re.compile(r"""["()\[\]\u00ab\u00bb\u201c-\u201f\u300c-\u300f]|(?<!\w)['\u2018]""")


def sentences_of(line: str, language: str, prompts: re.Pattern[str] | None = None) -> list[str]:
    """They join up to the line, spaces included. What looks like a prompt ends a sentence too."""
    has_prompt = prompts and ": " in line and prompts.search(line)
    if len(line) <= MOST_CHARACTERS and not (has_prompt or _MAY_END.search(line)):
        return [line]
    markup = markup_in(line)
    fills = ((x.start, x.end, (" " if x.kind in FORMATTING else "X") * len(x.text)) for x in markup)
    text, cuts = replaced(line, fills), [0]
    for end in [*_ends(text, language), len(text)]:
        start = cuts[-1]
        if end - start > LONG_CHARACTERS:
            cuts += [start + each for each in _ends(_BRACKETS.sub(" ", text[start:end]), language)]
        cuts.append(end)
    orders = (x.end() for x in prompts.finditer(text)) if prompts and has_prompt else ()
    cuts = _shortened(sorted({*cuts, *(x for x in orders if text[x : x + 1] == " ")}), line, markup)
    edges = sorted({0, *_after_closers(line, cuts[1:-1], markup), len(line)})
    return [line[start:end] for start, end in pairwise(edges)]


def clauses_of(sentence: str, language: str, anywhere: bool = False) -> list[str]:
    """Cut a sentence in two, well inside it, where a clause ends. The pieces join up to it.

    A long one may also be cut before a conjunction or a bracket, and with `anywhere` between words.
    """
    text, size = blanked(sentence, markup_in(sentence), "X"), len(sentence)
    conjunction = rf" (?:{CONJUNCTIONS.get(plain(language), '-')}) "
    # Each kind of place, with what it costs as a share of the sentence's length.
    kinds = [(_SEMICOLON, 0.0), (rf",(?={conjunction})", 0.2), (_CLAUSE_END, 0.3)]
    if size > LONG_CHARACTERS:
        kinds.append((rf"(?={conjunction}| [(\u2013\u2014])", 0.6))
        kinds += [(_BETWEEN_WORDS, 1.0)] * anywhere
    costs = {
        at: cost + abs(at / size - 0.5) + (text.count("(", 0, at) > text.count(")", 0, at))
        for pattern, cost in reversed(kinds)
        for found in re.finditer(pattern, text)
        if size / 8 < (at := found.end()) < 7 * size / 8
    }
    if size < SHORTEST_CUT_CHARACTERS or not costs:
        return [sentence]
    at = min(costs, key=costs.__getitem__)
    return [sentence[:at], sentence[at:]]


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
    ends = [x for x in ends[:-1] if text[x].isspace() or not text[x - 1].isascii()]
    return [x for x in ends if not _BEFORE_A_NUMBER.search(text, max(x - 12, 0), x + 2)]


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
