"""An input that differs from a stored source gets its own meaning, in the datastore's wording."""

import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import format_2
import stores
import tiny_models
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.retrieval import near_matches
from adaptmt.retrieval.editing import add_pairs
from adaptmt.retrieval.mixing import log_shares
from adaptmt.translation import contrast, retrying
from adaptmt.translation.words import Comparison
from stores import translate
from toy_language import HOUSE_TERM, USUAL_TERM, WORDS, Instruction

STORED = Instruction("10", "green", "once", "day", "before", "", "")
OTHER = Instruction("2", "white", "twice", "month", "after", "do not ", " at home")
EDITS = [
    original._replace(**{name: word})
    for original in (STORED, OTHER)
    for name, words in WORDS.items()
    for word in words
    if word != getattr(original, name)
]
SOURCES, TARGETS = [each.source for each in EDITS], [each.target() for each in EDITS]


def build(toy, folder, *arguments):
    pairs = [(each.source, each.target()) for each in (STORED, OTHER)]
    stores.build(toy, pairs, folder, *arguments, real=True)
    return folder


@pytest.fixture(scope="module")
def credulous(toy, tmp_path_factory):
    """Its gate copies whatever is near, as gates learn to do on repetitive text."""
    folder = build(toy, tmp_path_factory.mktemp("store"))
    # These weigh the distance, following the same token, and the likeness of the sources.
    return stores.replace_gate(folder, 4, {0: -2.0, 11: 10.0, 13: 16.0})


def meanings(outputs):
    return [each.replace(USUAL_TERM, HOUSE_TERM) for each in outputs]


def test_the_model_decides_what_differs_and_the_datastore_the_rest(toy, credulous):
    assert translate(toy, SOURCES) == [each.target(USUAL_TERM) for each in EDITS]
    outputs = translate(toy, SOURCES, credulous)
    assert meanings(outputs) == TARGETS
    assert sum(HOUSE_TERM in each for each in outputs) > 0.8 * len(outputs)


def test_either_guard_alone_keeps_the_meaning_that_is_lost_without_both(
    toy, credulous, monkeypatch
):
    def unchecked():
        scorer = stores.adapted(toy, credulous)._memory.scorer
        return toy.translate(SOURCES, DecodeSettings(), scorer)

    assert meanings(unchecked()) == TARGETS
    monkeypatch.setattr(near_matches, "NOISE", 1e9)
    assert sum(x != y for x, y in zip(meanings(unchecked()), TARGETS, strict=True)) > 5
    assert meanings(translate(toy, SOURCES, credulous)) == TARGETS


@pytest.mark.parametrize("mixing", [None, stores.TRUSTING])
@pytest.mark.parametrize("is_old", [False, True])
def test_any_kind_of_datastore_keeps_the_meaning(toy, tmp_path, mixing, is_old):
    build(toy, tmp_path, mixing)
    if is_old:
        format_2.downgrade(tmp_path, "/data/train")
    assert meanings(translate(toy, SOURCES, tmp_path)) == TARGETS


def test_a_post_edit_does_not_spread_its_meaning(toy, credulous, tmp_path):
    store, edit = credulous.copy(tmp_path / "store"), STORED._replace(number="40", colour="red")
    add_pairs(store, toy, [(edit.source, edit.target())])
    near = [edit._replace(times="twice"), edit._replace(negation="do not ")]
    outputs = translate(toy, [each.source for each in near], store)
    assert meanings(outputs) == [each.target() for each in near]


def test_two_changes_at_once_are_both_followed(toy, credulous):
    dice = random.Random(0)
    changes = [{x: dice.choice([*WORDS[x]]) for x in dice.sample([*WORDS], 2)} for _ in range(40)]
    edits = [STORED._replace(**each) for each in changes]
    outputs = translate(toy, [each.source for each in edits], credulous)
    assert meanings(outputs) == [each.target() for each in edits]


def test_a_new_sentence_after_a_stored_one_is_not_lost(toy, credulous, tmp_path):
    store, new = credulous.copy(tmp_path / "store"), OTHER._replace(period="week", ending="")
    add_pairs(store, toy, [(f"{EDITS[0].source} Please.", f"{TARGETS[0]} Bitte.")])
    outputs = translate(toy, [f"{x.source} {new.source}" for x in (STORED, EDITS[0])], store)
    assert meanings(outputs) == [f"{x.target()} {new.target()}" for x in (STORED, EDITS[0])]


def test_a_close_match_is_a_rival_even_if_the_output_has_little_of_its_target():
    stored = [("Rename the folder now.", "Der Ordner bekommt jetzt einen anderen Namen.")]
    output = "Der Ordner umbenennen Sie die Datei."
    assert [*contrast.rivals_of("Rename the file now.", output, stored)] == [stored[0][0]]
    assert not contrast.rivals_of("Rename that file now.", output, stored)


def test_the_evidence_is_the_likelihood_ratio_of_transformers(toy):
    model, tokenizer = tiny_models.load(toy.model.source.name)

    def likelihood(source):
        pair = source, STORED.target()
        logits, labels = tiny_models.forced_logits("t5", model, tokenizer, [pair])
        return -torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    text = STORED._replace(period="week").source
    stored = [(STORED.source, STORED.target())]
    outputs = {text: STORED.target(), "new": "x"}
    found = contrast.shortfalls(
        toy, outputs, {x: contrast.rivals_of(x, y, stored) for x, y in outputs.items()}
    )
    evidence = likelihood(text) - likelihood(STORED.source)
    expected = (2.5 - evidence.sum() - 2 * evidence.min()).item()
    assert found == {text: pytest.approx(expected, abs=1e-3), "new": 0} and expected > 4


@pytest.mark.parametrize(
    ("evidence", "is_in_doubt"),
    [
        ([-0.9, -0.5, 5.1, -1.3, 1.1, -0.5], True),  # "Fünf|t|jahr" for "five weeks"
        ([-1.8, -1.3, 6.8], True),  # "die beiden ... vier" for "the four"
        ([-1.8, 11.6, 1.1], False),
        ([0.1, 2.9], False),
        ([-2.8, 20.0], True),
    ],
)
def test_an_odd_token_does_not_make_up_for_a_stored_word(evidence, is_in_doubt):
    shortfall = contrast.AGAINST_STORED.shortfall(torch.tensor(evidence))
    assert (shortfall > retrying.TOLERANCE) == is_in_doubt


@given(st.integers(0, 1000), st.floats(0, 0.39))
def test_retrieval_yields_the_square_of_the_new_probability(seed, new):
    log_odds = 3 * torch.randn(1, 5, generator=torch.Generator().manual_seed(seed))
    after = log_odds + near_matches.yielding(log_odds, torch.tensor([new]), cautious=False)
    kept = 1 - (new / near_matches.DECISIVE) ** 2
    torch.testing.assert_close(log_shares(after)[1].exp(), kept * log_shares(log_odds)[1].exp())


def test_explain_gives_the_match_and_the_words_that_differ(toy, credulous):
    edit = STORED._replace(period="week", negation="do not ")
    near, both = stores.explain(toy, [edit.source, f"{STORED.source} {OTHER.source}"], credulous)
    best = near["pairs"][0]
    assert (best["src"], best["match"]) == (STORED.source, 76)  # 10 of 13 words
    assert best["differences"] == [
        {"input": "do not", "stored": ""},
        {"input": "week", "stored": "day"},
    ]
    assert both["retrieved"] == 1 and [x["match"] for x in both["pairs"]] == [100, 100]


def test_only_equal_text_is_a_full_match_and_unspaced_text_goes_by_characters():
    assert Comparison("a " * 300 + ".", "a " * 300 + "!").percent == 99
    assert Comparison("每天服用两次", "每天服用一次").differences == [
        ("两", "一", 1, "每天服用一次")
    ]


@given(*[st.lists(st.sampled_from(["a", "b", "c,", "(d)"]), max_size=8).map(" ".join)] * 2)
def test_undoing_the_only_difference_gives_the_stored_source(text, stored):
    comparison = Comparison(text, stored)
    assert (comparison.percent == 100) == (text == stored) == (not comparison.differences)
    if len(comparison.differences) == 1:
        assert comparison.differences[0].reverted == stored
