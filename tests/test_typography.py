"""Tags, structure and text as people write it: what the model sees, and what the user gets."""

import random
import re
from collections import Counter
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import word_for_word
from adaptmt.data.lines import MAX_LINE_CHARACTERS
from adaptmt.data.spans import markup_in
from word_for_word import WordForWord

PLURAL = "{n, plural, =0 {no files} one {# file} other {# files}}"


@pytest.mark.parametrize(
    ("line", "seen", "expected"),
    [
        (
            'Open the <a href="/x">red door</a>.',
            "Open the red door.",
            'Öffne die <a href="/x">rote Tür</a>.',
        ),
        ("<b>Open</b> it <i>now</i>", "Open it now", "<i>Jetzt</i> <b>öffne</b> es"),
        ("<u>Open <b>it</b> now</u> ok", "Open it now ok", "<u>Jetzt öffne <b>es</b></u> ok"),
        ("<g>Open </g><g>the door</g>", "Open the door", "<g>Öffne </g><g>die Tür</g>"),
        (
            "<b>Open it. Paint</b> the wall.",
            "Open it.|Paint the wall.",
            "<b>Öffne es. Streiche</b> die Wand.",
        ),
        ("<button disabled>Open</button>", "Open", "<button disabled>Öffne</button>"),
        ("Take H<sub>2</sub>O now", "Take H2O now", "Jetzt nimm H<sub>2</sub>O"),
        ("The door<sup>1</sup> now", "The door now", "Jetzt die Tür<sup>1</sup>"),
        ("The red<br/>door", "The red door", "Die rote<br/>Tür"),
        ('Open <x id="1"/> now', 'Open <x id="1"/> now', 'Jetzt öffne <x id="1"/>'),
        ("<p>Door</p><p>Wall</p>", "Door|Wall", "<p>Tür</p><p>Wand</p>"),
        ("<a>Door</a><a>Wall</a>", "Door|Wall", "<a>Tür</a><a>Wand</a>"),
        ("<g>-<x/>the door</g>", "the door", "<g>-<x/>die Tür</g>"),
        ("Door &amp; <b>wall</b>", "Door & wall", "Tür &amp; <b>Wand</b>"),
        ("Take `open file` now", "Take X1 now", "Jetzt nimm `open file`"),
        ('See <i translate="no">Red Door</i>.', "See X1.", 'Siehe <i translate="no">Red Door</i>.'),
        (
            "{% if a %}Door{% else %}Wall{% endif %}",
            "Door|Wall",
            "{% if a %}Tür{% else %}Wand{% endif %}",
        ),
        ("The {% if a %}red {% endif %}door", "The red door", "Die {% if a %}rote {% endif %}Tür"),
        (
            f"You have {PLURAL}.",
            "You have X1.|no files|1 file|27 files",
            "Du hast {n, plural, =0 {keine Dateien} one {# Datei} other {# Dateien}}.",
        ),
        (
            "{g, select, a {Door #} other {{n, plural, other {# doors}}}}",
            "Door #|27 doors",
            "{g, select, a {Tür #} other {{n, plural, other {# Türen}}}}",
        ),
        (
            "OPEN THE DOOR AND THE WALL IN %s",
            "Open the door and the wall in %s",
            "ÖFFNE DIE TÜR UND DIE WAND IN %s",
        ),
        ("Paint the Red Door", "Paint the red door", "Streiche die rote Tür"),
        ("The do\u00ador and the wa\u200bll", "The door and the wall", "Die Tür und die Wand"),
        (
            "Take 5\u00a0mg, see part\u00a07",
            "Take 5 mg, see part 7",
            "Nimm 5\u00a0mg, siehe Teil\u00a07",
        ),
        ("See \u2068Ali\u2069 now\u200f", "See Ali now", "Jetzt siehe \u2068Ali\u2069\u200f"),
        ("Door\t\tWall \tFile\t", "Door|Wall|File", "Tür\t\tWand\tDatei\t"),
        ("&File", "File", "&Datei"),
        ("Open F_ile", "Open File", "Öffne Date_i"),
        ("&amp;Exit", "Exit", "B&amp;eenden"),
        ("_Red door_ file", "_Red door_ file", "_Red door_ Datei"),
        ("R&D and _private", "R&D and _private", "R&D und _private"),
        (
            "translate it to French: The door.",
            "Translate it to French|The door.",
            "Translate es to Französisch: Die Tür.",
        ),
    ],
)
def test_the_model_gets_plain_text_and_the_user_gets_the_rest_back(line, seen, expected):
    model = WordForWord()
    rendering = model.render(line)
    assert (rendering.text, "|".join(model.seen), rendering.flags(1)) == (expected, seen, [])


def test_tags_that_nest_very_deeply_keep_their_nesting():
    line = f"Open the{'<b>' * 900}-{'</b>' * 900} door"
    assert WordForWord().render(line).text == f"Öffne die{'<b>' * 900}-{'</b>' * 900} Tür"


def test_an_apostrophe_that_the_model_writes_quotes_nothing_in_a_message():
    model = WordForWord(lambda text: text.replace("of ", "d'"))
    found = model.render("Part of {n, select, other {part of {name}}}")
    assert found.text == "Part d''{n, select, other {part d''{name}}}"


SPANS = ["%s", "%d%%", "{n}", "{ $a }", "≥", "`a b`", "$HOME", "www.a.org/b", "<code>open</code>"]
POINTS = ["<br/>", '<x id="1"/>', "{% if a %}", "\u200e", "\t", "<sup>1</sup>", "&amp;"]
ATOMS = ["open", "The", "DOOR", "wall.", "Now", "now", "5", "(it)", *SPANS, *POINTS]
GAPS = st.sampled_from([" ", " ", " ", ""])
LINES = st.recursive(
    st.sampled_from(ATOMS).map(lambda each: f" {each} " if each in SPANS else each),
    lambda inner: (
        st.tuples(inner, GAPS, inner).map("".join)
        | st.tuples(st.sampled_from("bip"), inner).map("<{0[0]}>{0[1]}</{0[0]}>".format)
    ),
    max_leaves=14,
)


def shape(element):
    return element.tag, sorted(shape(each) for each in element if each.tag in "bip")


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@settings(max_examples=400)
@given(LINES, st.integers(0, 1000))
def test_whatever_the_model_says_and_attends_to_each_span_comes_back_in_its_nesting(line, seed):
    dice = random.Random(seed)

    def garbled(text):
        words = [*text.split(), *dice.sample(["X1", "<b>", "&", "<", "Tür"], 2)]
        return " ".join(dice.sample(words, dice.randint(1, len(words))))

    def anyhow(source, target):
        found = word_for_word.aligned(source, target)
        weights = torch.rand(found.weights.shape, generator=torch.Generator().manual_seed(seed))
        return found._replace(weights=weights**8)

    model = WordForWord(garbled)
    model.pipeline._sentences.aligner.align = lambda pairs: [anyhow(*each) for each in pairs]
    output = model.render(line).text
    pattern = "|".join(map(re.escape, [*SPANS, *POINTS[:-2]])) + "|</?(?:[bip]|sup)>"
    assert (
        Counter(re.findall(pattern, output)) == Counter(re.findall(pattern, line))
        or not line.strip()
    )
    if "<" in line:
        trees = [ElementTree.fromstring(f"<line>{each}</line>") for each in (line, output)]
        assert shape(trees[0]) == shape(trees[1])


@pytest.mark.parametrize(
    "unit", ["<a b ", "{n, plural, a {", "{% ", "`a", "C:\\a b", "a_", "%a", "<b>"]
)
def test_a_line_of_half_finished_markup_is_read_to_its_end(unit):
    line = unit * (MAX_LINE_CHARACTERS // len(unit) - 9) + " www.a.org"
    assert markup_in(line)[-1].text == "www.a.org"
