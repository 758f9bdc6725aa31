"""An output that says what its source does not is made again, or gets a flag."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stores
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.retriever import RUN_TOKENS, Retriever
from adaptmt.translation import hallucination
from adaptmt.translation.coverage import is_overlong
from toy_language import USUAL_TERM, Instruction
from word_for_word import WordForWord

NEW = Instruction("5", "red", "twice", "week", "after", "", " with water")
# The pair is misaligned, and its target begins as a true one would.
SOURCE = "day before home once green do not meals month"
TARGET = "Bitte zweimal pro Woche 5 Wasser grüne Monat einmal daheim vor Dragees weiße Tag nicht."


def build(toy, source, folder):
    """Its gate follows any neighbour that continues the output so far."""
    stores.build(toy, [(source, TARGET), (f"{source} day", TARGET)], folder)
    return stores.replace_gate(folder, 32, {10: 20.0})


@pytest.fixture(scope="module")
def misaligned(toy, tmp_path_factory):
    return build(toy, SOURCE, tmp_path_factory.mktemp("store"))


def test_a_recited_target_is_replaced_by_a_translation(toy, misaligned, monkeypatch):
    assert stores.translate(toy, [NEW.source], misaligned) == [NEW.target(USUAL_TERM)]
    monkeypatch.setattr(hallucination, "MOST_EXCESS", torch.inf)
    assert "Monat einmal daheim" in stores.translate(toy, [NEW.source], misaligned)[0]


def test_a_close_match_keeps_its_target_however_free_that_is(toy, tmp_path):
    assert stores.translate(toy, [NEW.source], build(toy, NEW.source, tmp_path)) == [TARGET]


@pytest.fixture(scope="module")
def retriever(toy, misaligned):
    return Retriever(Datastore.open(misaligned), toy.device)


@given(st.integers(0, 12), st.integers(0, 14), st.lists(st.integers(0, 40), max_size=3))
def test_a_stored_run_is_found_as_a_scan_finds_it(retriever, start, length, before):
    stored = retriever.values.tolist()
    tokens = before + stored[start : start + length]

    def runs(some):
        return {tuple(some[n : n + RUN_TOKENS]) for n in range(len(some) - RUN_TOKENS + 1)}

    assert retriever.holds_a_run_of(tokens) == bool(runs(tokens) & runs(stored))


def test_the_models_own_invention_gets_a_flag_and_is_not_learnt_from():
    speech = "Herr Präsident, meine Damen und Herren, wir beginnen."
    (rendering,) = WordForWord(lambda _: speech).pipeline.render(["Open."], DecodeSettings())
    assert [each.kind for each in rendering.flags(1)] == ["addition"]
    assert rendering.counts["unended_lines"] == 1 and not rendering.segments[0].is_sound


@pytest.mark.parametrize(
    ("source", "translation", "src", "tgt", "expected"),
    [
        ("FAQ", "Häufig gestellte Fragen", "en", "de", False),
        ("Lo!", "Gewiß, es ist selten, daß ihr euch besinnt.", "en", "de", True),
        (
            "请每天饭后服用两片。",
            "Please take two tablets every day after meals.",
            "zh",
            "en",
            False,
        ),
        (
            "See https://example.org/help/index",
            "见 https://example.org/help/index",
            "en",
            "zh",
            False,
        ),
        ("Save", "请每天饭后服用两片，并且多喝水。", "en", "zh", True),  # noqa: RUF001
    ],
)
def test_what_is_far_too_long_depends_on_the_languages(source, translation, src, tgt, expected):
    assert is_overlong(source, translation, src, tgt) == expected
