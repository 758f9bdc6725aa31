"""A neighbour brings its word only if the input has what that word translates."""

import random
import shutil
from unittest.mock import Mock, call, patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stores
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.retrieval import lexicon, near_matches, shard, substitutions
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.editing import add_pairs
from adaptmt.retrieval.lexicon import Lexicon, word_at
from adaptmt.retrieval.retriever import Retriever
from toy_language import HOUSE_TERM, Instruction

_dice = random.Random(0)
STORED = [x for x in (Instruction.draw(_dice) for _ in range(120)) if x.period != "month"]
NEW = [each._replace(period="month") for each in STORED[:6]]
PAIRS = [
    ("Ask the pharmacist.", "Fragen Sie den Apotheker."),
    ("The pharmacist knows.", "Der Apotheker weiß es."),
    ("Your Pharmacist helps.", "Ihr Apotheker hilft."),
    ("Ask the doctor.", "Fragen Sie den Arzt."),
    ("The doctor knows.", "Der Arzt weiß es."),
    ("The chemist sleeps.", "Der Apotheker schläft."),
    *((f"The page {n}", f"Seite {n}") for n in range(34)),
]


@pytest.fixture(scope="module")
def store(toy, tmp_path_factory):
    """Its gate follows any neighbour that continues the output so far."""
    folder = tmp_path_factory.mktemp("store")
    # These make each period rarer, since a word that most pairs have is related to none.
    others = [(x.source.replace(x.period, "pills"), "Bitte.") for x in STORED]
    stores.build(toy, [(each.source, each.target()) for each in STORED] + others, folder)
    return stores.replace_gate(folder, 256, {0: -2.0, 11: 20.0})


def test_a_word_that_is_not_stored_stays_and_the_house_term_comes(toy, store, monkeypatch):
    def decoded():
        scorer = stores.adapted(toy, store)._memory.scorer
        return toy.translate([each.source for each in NEW], DecodeSettings(), scorer)

    monkeypatch.setattr(near_matches, "NOISE", 1e9)  # as if no stored source were like the input
    assert all("Monat" in each and HOUSE_TERM in each for each in decoded())
    monkeypatch.setattr(substitutions, "LEAST_ODDS", float("inf"))
    assert sum("Monat" not in each for each in decoded()) >= len(NEW) / 2


def test_a_key_leads_to_its_pair_and_its_place(toy, store):
    retriever = Retriever(datastore := Datastore.open(store), toy.device)
    pairs = [pair for each in datastore.shards for pair in shard.read_pairs(each)]
    targets = toy.tokenizer.encode_targets([target for _, target in pairs])
    expected = [(x, y[: n + 1]) for x, y in zip(pairs, targets, strict=True) for n in range(len(y))]
    assert [*map(retriever.pair_up_to, range(len(expected)))] == expected


def test_dice_coefficients_are_those_worked_by_hand():
    """Of 40 pairs, 3 have "pharmacist" and 4 "Apotheker", so chance has them share 0.3."""
    known = Lexicon([*PAIRS, *PAIRS])
    assert known._coefficients("apotheker") == pytest.approx({"pharmacist": 2 * (3 - 1 - 0.3) / 7})
    assert known.translations("apotheker", "Your Pharmacist helps.") == ["pharmacist"]


def test_a_word_that_its_own_source_does_not_explain_is_free():
    """So a post-edit can give a known word a new meaning."""
    assert Lexicon(PAIRS).translations("apotheker", "A chemist sleeps.") == []
    assert Lexicon(PAIRS).translations("schläft", "The chemist sleeps.") == []


def test_samples_give_nearly_the_coefficients_of_the_whole(monkeypatch):
    pairs = [(each.source, each.target()) for each in STORED]
    whole = Lexicon(pairs)._coefficients("rote")["red"]
    monkeypatch.setattr(lexicon, "MOST_PAIRS", 50)
    monkeypatch.setattr(lexicon, "MOST_PAIRS_A_WORD", 12)
    assert Lexicon(pairs)._coefficients("rote")["red"] == pytest.approx(whole, abs=0.2)


@given(st.lists(st.sampled_from(STORED), min_size=1), st.integers(0, 40), st.booleans())
def test_an_earlier_lexicon_changes_nothing_and_is_not_changed(stored, cut, has_lost_some):
    pairs = [(each.source, each.target()) for each in stored]
    before = pairs[:cut] + PAIRS * has_lost_some
    words = {*" ".join(target for _, target in pairs + PAIRS).lower().split()}

    def coefficients(known):
        return {each: known._coefficients(each) for each in words}

    with patch.object(lexicon, "MOST_PAIRS_A_WORD", 3):
        earlier = Lexicon(before)
        assert coefficients(Lexicon(pairs, earlier)) == coefficients(Lexicon(pairs))
        assert coefficients(earlier) == coefficients(Lexicon(before))


def test_a_post_edit_is_all_that_is_counted_again(toy, store, tmp_path, monkeypatch):
    adapted = stores.adapted(toy, edited := shutil.copytree(store, tmp_path / "store"))
    add_pairs(edited, toy, [pair := (NEW[0].source, NEW[0].target())])
    monkeypatch.setattr(lexicon, "_distinct_words", split := Mock(wraps=lexicon._distinct_words))
    adapted.take_up_edits()
    assert split.call_args_list == [*map(call, pair)]


def test_characters_stand_in_for_words_without_spaces():
    pairs = [(f"{x}医{y}", f"{n} Arzt") for n, (x, y) in enumerate(["看生", "找师", "问者"])]
    assert Lexicon(pairs + PAIRS[6:]).translations("arzt", "看医生") == ["医"]


@given(st.lists(st.sampled_from(["Maß", "naïve", "врач", "डॉक्टर"]), min_size=1), st.data())
def test_any_letter_leads_to_its_whole_word(words, data):
    number = data.draw(st.integers(0, len(words) - 1))
    start = sum(len(each) + 2 for each in words[:number])
    letter = start + data.draw(st.integers(0, len(words[number]) - 1))
    text, end = ", ".join(words), start + len(words[number])
    assert word_at(text, letter, letter + 1) == words[number].casefold()
    assert word_at(text, end, end + 1) is None


def test_every_family_gives_a_sources_letters_back(family, load_model):
    tokenizer = load_model(family).tokenizer
    (source,) = tokenizer.encode_sources(["Add the Salt."])
    assert "addthesalt" in tokenizer.letters_of(source).replace(" ", "")
