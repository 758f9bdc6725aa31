import copy
import re
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import adaptmt
import stores
from adaptmt.data.lines import MAX_LINE_CHARACTERS
from adaptmt.data.normalising import normalised
from adaptmt.data.spans import markup_in
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.translation.alphabet import UNKNOWN, Alphabet
from adaptmt.translation.masks import Style, for_model, masked_pair
from adaptmt.translation.pipeline import Pipeline
from adaptmt.translation.restoring import restored
from adaptmt.translation.segmenting import joined, sentences_of
from adaptmt.translation.sentence import Sentence
from tiny_models import PAIRS, SOURCES

GREEDY = DecodeSettings(beam=1)
KEPT = [
    "{name}",
    "%1$s",
    "%(n)d",
    "{{ a.b }}",
    "${x}",
    "%2",
    "<br/>",
    "µg",
    "≥",
    "👍🏽",
    "m²",
    "\\n",
]
KEPT += ["https://example.org/a_(b)?c=1&d=2", "help@example.org", "C:\\Temp\\a.txt", "&nbsp;"]


class Latin:
    """A vocabulary of single characters that lacks what T5's does."""

    tgt, unknown, LACKS = "de", 0, "{}<≥µÄÖğ\u00b4\u00ad"

    def encode_sources(self, lines):
        return [
            [0 if x in self.LACKS else ord(x) for x in line.replace("²", "2")] for line in lines
        ]

    encode_targets = encode_sources

    def decode(self, tokens, unknown):
        return "".join(chr(token) if token else unknown for token in tokens)


LATIN = Alphabet(Latin())


def restore(source, output, style=Style.AS_IT_IS):
    sentence = Sentence(source, LATIN.spans_in(source))
    result = restored(sentence, output.replace("?", UNKNOWN), style, LATIN)
    return result.text, result.guessed


@pytest.fixture(scope="module")
def loaded(model_folder):
    return adaptmt.load(model_folder("t5"), "en", "de", beam=1, max_length_ratio=0.5)


def scripted(translator, tokens):
    """The translator, made to say these tokens."""

    def score(queries):
        wanted = tokens[min(queries.prefixes.size(1), len(tokens) - 1)]
        log_probs = torch.full_like(translator.log_probs(queries.states), -50.0)
        return log_probs.index_fill_(1, torch.tensor([wanted]), 0.0)

    (speaking := copy.copy(translator)).scorer = lambda _: score
    return Pipeline(speaking)


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("See (https://a.org/b_(c)), or www.a.org.", ["https://a.org/b_(c)", "www.a.org"]),
        (
            '<a href="x y" hidden>{0:.2f}</a> <0>',
            ['<a href="x y" hidden>', "{0:.2f}", "</a>", "<0>"],
        ),
        ("%s of %5.2f%% in %dpx, %PATH%", ["%s", "%5.2f%%", "%d", "%PATH%"]),
        ("%dx%d, %ld%% and 5%% of %user%'s %id%", ["%d", "%d", "%ld%%", "%%", "%user%", "%id%"]),
        ("$HOME, ${a}, $(pwd) and #{b} cost $5", ["$HOME", "${a}", "$(pwd)", "#{b}"]),
        (
            "{ $n } {first name} {{ a | b }} {% x %}",
            ["{ $n }", "{first name}", "{{ a | b }}", "{% x %}"],
        ),
        (r"In \\host\Old Files\my list.txt now", [r"\\host\Old Files\my list.txt"]),
        (r"C:\Program Files (x86)\App or D:\a.", [r"C:\Program Files (x86)\App", r"D:\a"]),
        (
            "Use --dry-run, ~/a/b and max_size and/or /usr/bin.",
            ["--dry-run", "~/a/b", "max_size", "/usr/bin"],
        ),
        (
            "<input required> <button big>Go</button>",
            ["<input required>", "<button big>", "</button>"],
        ),
        ("Run `make all`, but don`t or can`t", ["`make all`"]),
        (
            '<i translate="no">A <i>b</i></i> <kbd>c d</kbd>',
            ['<i translate="no">A <i>b</i></i>', "<kbd>c d</kbd>"],
        ),
        ("100% sure, 5 % of it, 20%ig, %50, a <b and c> d, R&D, it&apos;s", []),
    ],
)
def test_markup_is_told_from_text(line, found):
    assert [each.text for each in markup_in(line)] == found


def test_what_the_tokenizer_loses_is_kept_with_its_word_but_ordinary_words_are_translated():
    line = "Ärzte don\u00b4t give Erdoğan 5 µg/m² if x≥3, Ver\u00adwaltung"
    assert [each.text for each in LATIN.spans_in(line)] == ["Erdoğan", "µg", "m²", "≥"]


@pytest.mark.parametrize(
    ("source", "output", "expected", "guessed"),
    [
        ("Take 5 µg if ≥ 3", "Bei ? 3 nimm 5 ?g", "Bei ≥ 3 nimm 5 µg", 0),
        ("Change if ≥ 3", "?ndern bei ? 3", "Ändern bei ≥ 3", 0),
        ("Oil and doctors", "?l und ?rzte ? da", "Öl und Ärzte da", 0),
        ("5 micrograms", "5 ?g", "5 µg", 0),
        ("{a} has {b}.", "?b? gehört ?a?.", "{b} gehört {a}.", 0),
        ("Click Save.", 'Auf ?g id="1">Sichern?/g> klicken.', "Auf Sichern klicken.", 0),
        ("At %d%% now", "Jetzt bei %d%%%", "Jetzt bei %d%%", 0),
        ("Hello {name}, come in.", "Hallo, komm herein.", "Hallo {name}, komm herein.", 1),
        ("Go to www.a.org/b.", "Gehe zu www.a.org/bild.", "Gehe zu www.a.org/b.", 1),
        ("%s has %d", "%d hat %s", "%s hat %d", 2),
        ("Open %1 now", "%1 mit %2 und %1 öffnen", "%1 mit und öffnen", 0),
    ],
)
def test_spans_are_restored_in_what_a_model_might_say(source, output, expected, guessed):
    assert restore(source, output) == (expected, guessed)


def test_masks_avoid_the_sentence_s_numbers_and_leave_no_trace():
    source = "Put 1 {m} {n}px in 117."
    sentence = Sentence(source, LATIN.spans_in(source))
    assert for_model(sentence, Style.CODES) == "Put 1 X2 X3 px in 117."
    assert for_model(sentence, Style.NUMBERS) == "Put 1 127 137 px in 117."
    for style in (Style.CODES, Style.NUMBERS):
        assert restore(source, for_model(sentence, style), style) == (source, 0)


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (
            ("<b>{a}</b> has {b} ≥ 1", "{b} ≥ 1 hat <b>{a}</b>"),
            ("X2 has X3 X4 1", "X3 X4 1 hat X2"),
        ),
        (("Take ≥ 5", "Nimm mindestens 5"), ("Take ≥ 5", "Nimm mindestens 5")),
        (("Open %s", "%s öffnen"), ("Open %s", "%s öffnen")),
    ],
)
def test_a_training_pair_has_the_same_masks_on_both_sides(pair, expected):
    assert masked_pair(pair, LATIN) == expected


WORDS = st.sampled_from(["salt", "oil,", "Stir.", "5", "%s", "%d", "{n}", "≥", "<x/>"])
MARKED = st.lists(WORDS, min_size=1, max_size=8).map(" ".join)
SAID = st.sampled_from(["Salz", "?b>", "?x/>", "?", "%s", "%d", "%", "?n?", "X1", "X3", "117"])


@settings(max_examples=300)
@given(MARKED, st.lists(SAID, min_size=1).map(" ".join), st.sampled_from(Style))
def test_whatever_a_model_says_each_span_comes_back_once(source, output, style):
    text, _ = restore(source, output, style)
    assert re.findall("%[sd]?", text) == re.findall("%[sd]", source) or "%" not in source
    pattern = r"<[^>]+>|\{n\}|≥"
    assert Counter(re.findall(pattern, text)) == Counter(re.findall(pattern, source))


def test_every_family_brings_spans_through(load_model, family):
    pipeline = Pipeline(Translator(load_model(family), "fp32"))
    lines = [f"Add {each} to the <b>salt</b> now." for each in KEPT]
    found = pipeline.render(lines, DecodeSettings(beam=1, max_length_ratio=0.3))
    for each, rendering in zip(KEPT, found, strict=True):
        assert rendering.text.count(each) == 1 and re.search("<b>.*</b>", rendering.text)
        assert rendering.counts["spans_kept"] == rendering.counts["spans"] >= 3


def test_a_plain_sentence_gets_the_model_s_own_translation(t5):
    found = Pipeline(t5).render(SOURCES[:5], DecodeSettings())
    assert [each.text for each in found] == t5.translate(SOURCES[:5], DecodeSettings())


def test_a_line_without_words_stays_as_it_is(loaded):
    lines = [
        "",
        "12.5 % - (3)",
        "---",
        "{0}: %s",
        "<br/>",
        "https://example.org",
        "你好",
        "1. 2. 3.",
    ]
    assert loaded.translate([*lines, " \t"]) == [*lines, ""]


@settings(max_examples=25)
@given(st.lists(st.text(max_size=25) | MARKED, max_size=4))
def test_any_unicode_lines_give_as_many_lines(loaded, lines):
    outputs = loaded.translate(lines)
    assert len(outputs) == len(lines)
    for line, output in zip(lines, outputs, strict=True):
        assert len(output.splitlines()) == bool(normalised(line))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a", "x" * (MAX_LINE_CHARACTERS + 1)], "line 2: longer than the limit"),
        (["\ud800"], "line 1: not text"),
        ([None], "line 1: not text"),
        ("Salt.", "not one string"),
    ],
    ids=["long", "surrogate", "none", "string"],
)
def test_what_is_no_line_is_refused(loaded, lines, message):
    with pytest.raises(adaptmt.AdaptmtError, match=message):
        loaded.translate(lines)


def test_a_paragraph_is_its_sentences_one_by_one(loaded):
    assert loaded.translate([" ".join(SOURCES[:20])]) == [" ".join(loaded.translate(SOURCES[:20]))]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Dr. Li took 2.5 mg, e.g. at www.a.org/b.C now.", " Then <b>he left.</b>", " Bye"]),
        ("en", ['<p title="A. B">One.</p>', "<p>Two.</p>"]),
        ("en", ['She said "Stop. Go now."', " He went."]),
        ("en", ['"It is a long story that is told here.', *[" It goes on and on."] * 15, ' So."']),
        ("en", ["See Art. 7 para. 4 and Tab. 2.", " Yes.", " 40 people came."]),
        ("de-AT", ["Am 3. Mai kam z. B. er.", " Sie ging."]),
        ("zho_Hans", ["你好。", "再见\uff01"]),
    ],
)
def test_lines_are_cut_between_sentences_only(language, sentences):
    line = "".join(sentences)
    assert sentences_of(line, language) == sentences
    assert joined(sentences, [each.strip() for each in sentences], language) == line


def test_a_stored_paragraph_stays_whole(t5, tmp_path):
    paragraph = tuple(" ".join(sides) for sides in zip(*PAIRS[40:42], strict=True))
    stores.build(t5, [paragraph, *PAIRS[50:53]], tmp_path, stores.TRUSTING)
    assert stores.translate(t5, paragraph[:1], tmp_path) == [paragraph[1]]


def test_an_output_far_longer_than_its_source_is_not_cut(t5):
    long = " ".join(target for _, target in PAIRS[:5])
    pipeline = scripted(t5, t5.tokenizer.encode_targets([long])[0])
    (whole,) = pipeline.render(["Salt."], GREEDY)
    assert (whole.text, whole.is_cut) == (long, False)
    (limited,) = pipeline.render(["Salt."], DecodeSettings(beam=1, max_length_ratio=2))
    assert limited.is_cut and long.startswith(limited.text)


def test_a_loop_gets_no_more_room_and_silence_leaves_the_source(t5):
    salt, source = (
        t5.tokenizer.encode_targets(["Salz"])[0],
        t5.tokenizer.encode_sources(["Salt."]),
    )
    (looping,) = scripted(t5, salt[:-1] * 500).render(["Salt."], GREEDY)
    assert looping.is_cut and len(looping.segments[0].pieces[0].target) == 3 * len(source[0]) + 10
    assert scripted(t5, salt[-1:]).render(["Salt."], GREEDY)[0].text == "Salt."
