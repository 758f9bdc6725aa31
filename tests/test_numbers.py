"""Numbers that a translation loses or makes up."""

from datetime import date

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st

import adaptmt
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.translation.numbers import unmatched_numbers
from adaptmt.translation.pipeline import Pipeline
from adaptmt.translation.segmenting import clauses_of

LANGUAGES = st.sampled_from(["de", "de_CH", "fr", "ro", "ru", "hi", "ar", "zh"])


@pytest.mark.parametrize(
    ("source", "tgt", "translation", "unmatched"),
    [
        ("Wait 20 minutes.", "de", "Warten Sie 10 Minuten.", ["20", "10"]),
        ("Take 1.5 mg.", "de", "Nehmen Sie 15 mg.", ["1.5", "15"]),
        ("Take 0.05 mg.", "de", "Nehmen Sie 0,5 mg.", ["0.05", "0,5"]),
        ("Take 2.5 mg.", "de", "Nehmen Sie 2 oder 5 mg.", ["2.5", "2", "5"]),
        ("See 4.2.1.", "de", "Siehe 4.1.2.", ["4.2.1", "4.1.2"]),
        ("From 5 to 10.", "de", "Von 10 bis 10.", ["5"]),
        ("Bone may have decreased often.", "de", "1 5 12 10", ["1", "5", "12", "10"]),
        ("Take three.", "de", "Nehmen Sie 4.", ["4"]),
        ("Take 0.50 mg.", "de", "Nehmen Sie 0, 5 mg.", []),
        ("Take .5 mg.", "de", "Nehmen Sie 0,5 mg.", []),
        ("Steps 1,2 and 3", "de", "Schritte 1, 2 und 3", []),
        ("Take 3 for twenty-one days.", "de", "Nehmen Sie drei, 21 Tage lang.", []),
        ("The 2nd dose, 4 times", "de", "Die zweite Dosis, viermal", []),
        ("Phase III in the 19th century", "fr", "Phase 3 au XIXe siècle", []),
        ("At 10:30 and 3:00 p.m.", "de", "Um 10.30 und 15 Uhr", []),
        ("At 9:45", "fr", "À 9h45", []),
        ("1.5 million m²", "de", "1 500 000 m2", []),
        ("1.5 million in May", "zh", "5月150万", []),
        ("Take 3.", "zh", "服用三片。", []),
        ("Take 25.", "ar", "خذ ٢٥", []),
        ("Take 3.", "qaa", "x", ["3"]),
    ],
)
def test_numbers_are_compared_as_each_language_writes_them(source, tgt, translation, unmatched):
    assert unmatched_numbers(source, translation, "en", tgt) == unmatched


@given(st.decimals(100, 10**9, places=2), LANGUAGES)
def test_an_amount_matches_itself_in_any_locale_and_no_other(amount, tgt):
    def unmatched(other):
        texts = format_decimal(amount, locale="en"), format_decimal(other, locale=tgt)
        return unmatched_numbers(*texts, "en", tgt)

    assert not unmatched(amount) and unmatched(amount + 1) and unmatched(amount * 10)


@given(st.dates(date(1900, 1, 1), date(2100, 1, 1)), st.sampled_from(["long", "medium"]), LANGUAGES)
def test_a_date_matches_itself_in_any_locale(day, style, tgt):
    source = format_date(day, "long", "en")
    assert not unmatched_numbers(source, format_date(day, style, tgt), "en", tgt)
    assert unmatched_numbers(source, format_date(date(day.year + 1, 1, 1), style, tgt), "en", tgt)


def test_a_line_of_nothing_but_digits_is_no_trouble():
    assert unmatched_numbers("9" * 5000, "1 " * 2000, "en", "de")[0] == "9" * 5000


FIRST, SECOND = "Bake the bread, which rises, for 20 minutes,", "then let it cool for 2 hours."


def test_clauses_are_cut_outside_brackets_numbers_and_tags():
    assert clauses_of(f"{FIRST} {SECOND}", "en") == [FIRST, f" {SECOND}"]
    assert clauses_of(f"Knead it well, {'and (a, b) ' * 6}", "en")[0] == "Knead it well,"
    for whole in ("Short, so whole.", f'{"long " * 9} 2, 5 <a title="b, c">{" long" * 9}'):
        assert clauses_of(whole, "en") == [whole]


def test_a_sentence_that_loses_a_number_is_translated_by_clauses(t5, monkeypatch):
    def examples(_, lines, *arguments):
        outputs = ["20 Minuten," if "20" in each else "2 Stunden." for each in lines]
        return [t5.tokenizer.examples([pair]) for pair in zip(lines, outputs, strict=True)]

    monkeypatch.setattr(Translator, "examples", examples)
    (found,) = Pipeline(t5).render([f"{FIRST} {SECOND}"], DecodeSettings())
    assert (found.text, found.numbers) == ("20 Minuten, 2 Stunden.", [])


def test_what_stays_wrong_is_flagged(model_folder, caplog):
    loaded = adaptmt.load(model_folder("t5"), "en", "de")
    _, row = loaded.explain(["", "Add 2202 eggs."])
    assert "2202" in row["unmatched_numbers"] and "2202" not in row["tgt"]
    assert "check line 2: its numbers" in caplog.text
