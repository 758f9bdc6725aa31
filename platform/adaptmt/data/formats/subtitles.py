"""SRT and WebVTT. A sentence is translated whole, and then shared out among its cues."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import regex

from adaptmt.data.formats.document import Original, Translate
from adaptmt.data.formats.unit import Sides
from adaptmt.data.spans import blanked, markup_in, replaced
from adaptmt.data.user_file import UserFile
from adaptmt.errors import AdaptmtError

MOST_CUES, LONGEST_PAUSE = 6, 3.0  # of one sentence, and in seconds
PUNCTUATION_BONUS = 0.3  # of a mean part's length, by which a cut may move to follow a comma
_TIME = r"((?:\d+:)?\d{1,2}:\d{1,2}(?:[.,]\d+)?)"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}")
_NO_CUE = re.compile(r"WEBVTT|(?:NOTE|STYLE|REGION)\b")
_PREFIX = re.compile(r"\s*(?:\{\\[^{}]*\}|<v[ .][^>]*>|(?:[-\u2013\u2014]|&gt;&gt;|>>)\s*)*")
_KARAOKE = re.compile(r"<\d[\d:.]+>")
_ENDED = regex.compile(r"[\p{Sentence_Terminal}\])\u266a\u2026][\p{Pf}\"']*$")
_GAP = regex.compile(r" |(?<=[\p{Han}\p{Hira}\p{Kana}\p{Thai}\u3001\u3002\uff0c])(?=[\p{L}\d])")


class Turn(NamedTuple):
    """What one speaker says in one cue."""

    lines: list[re.Match[str]]
    times: list[float]

    @property
    def prefix(self) -> str:
        """The dash, the voice or the position that begins it."""
        return _PREFIX.findall(self.lines[0][0])[0]

    @property
    def text(self) -> str:
        return " ".join(" ".join(each[0] for each in self.lines)[len(self.prefix) :].split())


def translate_file(file: UserFile, sides: Sides, translate: Translate) -> bytes:
    original, changes = Original(file), []
    is_vtt = original.text.startswith("WEBVTT")
    for turns in _sentences(_turns(original)):
        text = re.sub(r"</([ibu])> <\1>", " ", _KARAOKE.sub("", " ".join(x.text for x in turns)))
        if not any(map(str.isalpha, _bare(text))):
            continue
        translation = translate(text, original.place(turns[0].lines[0].start()))
        if translation == text:
            continue
        translation = _escaped(translation) if is_vtt else translation.replace("-->", "->")
        parts = _balanced(_divided(translation, [len(_bare(each.text)) for each in turns]))
        for turn, part in zip(turns, parts, strict=True):
            lines = (each for each, _ in groupby(_divided(part, [1] * len(turn.lines))))
            written = turn.prefix + original.line_end.join(lines)
            changes.append((turn.lines[0].start(), turn.lines[-1].end(), written))
    return original.saved(replaced(original.text, changes))


def _turns(original: Original) -> Iterator[Turn]:
    lines = re.finditer(r"(?:\A|(?<=\n)|(?<=\r)(?!\n))[^\r\n]*", original.text)
    times: list[float] = []
    for block in (
        list(x) for is_text, x in groupby(lines, lambda x: bool(x[0].strip())) if is_text
    ):
        starts = [n for n, line in enumerate(block) if "-->" in line[0]]
        if _NO_CUE.match(block[0][0]) and not starts:
            continue
        if not starts and (not times or block[0][0].strip().isdigit()):
            raise AdaptmtError(
                f"{original.file}, {original.place(block[0].start())}: a cue has no times."
            )
        # Some files lack the blank line between two cues, and some have one inside a cue.
        for start, end in pairwise([*(starts or [-1]), len(block)]):
            times = _times(block[start], original) if start >= 0 else times
            is_numbered = end < len(block) and block[end - 1][0].strip().isdigit()
            said = block[start + 1 : end - is_numbered]
            firsts = [n for n, x in enumerate(said) if not n or _PREFIX.findall(x[0])[0].strip()]
            yield from (Turn(said[a:b], times) for a, b in pairwise([*firsts, len(said)]))


def _times(line: re.Match[str], original: Original) -> list[float]:
    if not (found := _TIMING.match(line[0])):
        place = f"{original.file}, {original.place(line.start())}"
        raise AdaptmtError(f"{place}: not two times such as 00:01:02,500 --> 00:01:04,000.")
    parts = (reversed(each.replace(",", ".").split(":")) for each in found.groups())
    return [sum(float(x) * 60**n for n, x in enumerate(each)) for each in parts]


def _sentences(turns: Iterator[Turn]) -> Iterator[list[Turn]]:
    group: list[Turn] = []
    for turn in turns:
        if group and not (len(group) < MOST_CUES and _goes_on(group[-1], turn)):
            yield group
            group = []
        group.append(turn)
    yield from [group] * bool(group)


def _goes_on(before: Turn, after: Turn) -> bool:
    said, following = _bare(before.text), _bare(after.text)
    is_another_speaker = (
        re.sub(r"\{.*\}", "", after.prefix).strip() not in ("", before.prefix)
        or "-" in after.prefix
    )
    if (
        is_another_speaker
        or after.times[0] - before.times[1] > LONGEST_PAUSE
        or not (said and following)
    ):
        return False
    if said.endswith(("...", "\u2026")):
        return following[0].islower()
    return (
        not _ENDED.search(said)
        and said.isupper() == following.isupper()
        and following[0] not in "[(\u266a"
    )


def _bare(text: str) -> str:
    return replaced(
        text, ((x.start, x.end, "") for x in markup_in(text) if x.kind == "tag")
    ).strip()


def _divided(text: str, lengths: Sequence[int]) -> list[str]:
    """Cut a text between words, in proportion to the lengths. With too few words, one repeats."""
    hidden = blanked(text, markup_in(text), "x")
    gaps, cuts = [each.start() for each in _GAP.finditer(hidden)], [0]
    bonus, total = PUNCTUATION_BONUS * len(text) / len(lengths), sum(lengths) or 1
    for number, done in enumerate(accumulate(lengths[:-1])):
        later = [each for each in gaps if each > cuts[-1]]
        # It leaves a gap for each cut that is still to come.
        costs = {
            x: abs(x - len(text) * done / total) - bonus * (not hidden[x - 1].isalnum())
            for x in later[: max(len(later) - len(lengths) + number + 2, 1)]
        }
        cuts.append(min(costs, key=costs.__getitem__, default=len(text)))
    parts = [text[start:end].strip() for start, end in pairwise([*cuts, len(text)])]
    filled = [each for each in parts if each] or parts
    return filled + filled[-1:] * (len(parts) - len(filled))


def _balanced(parts: Sequence[str]) -> Iterator[str]:
    """A tag that goes on into the next cue is closed, and opened there again."""
    opened: dict[str | None, str] = {}
    for part in parts:
        before = "".join(opened.values())
        for tag in (each for each in markup_in(part) if each.kind == "tag"):
            if tag.opens:
                opened[str(tag.name).partition(".")[0]] = tag.text
            elif tag.closes:
                opened.pop(tag.name, None)
        yield before + part + "".join(f"</{name}>" for name in reversed(opened))


def _escaped(text: str) -> str:
    signs = re.finditer(r"<|(?<=--)>|&(?!#?\w+;)", blanked(text, markup_in(text)))
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
    return replaced(text, ((*each.span(), entities[each[0]]) for each in signs))
