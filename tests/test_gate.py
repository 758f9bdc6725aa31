"""The gate, on stores that the tiny model has no other way to know."""

import json
import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stores
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.source import ModelSource
from adaptmt.models.tokenizer import Tokenizer
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.forcing import forced
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.scorer import RetrievalScorer, weigher_of
from adaptmt.retrieval.sources import Sources, signatures, similarity
from adaptmt.retrieval.trust import trust
from adaptmt.translation.explaining import shares_of
from stores import translate
from tiny_models import PAIRS, SOURCES


def domain(number):
    """Sources shuffle one sentence's words, and all have nearly the same translation."""
    dice, (source, target) = random.Random(number), PAIRS[number]
    words = source.split()
    return [
        (" ".join(dice.sample(words, len(words))), f"{target} {chr(97 + n // 8)}{chr(97 + n % 8)}")
        for n in range(60)
    ]


FIRST, SECOND = domain(40), domain(45)


@pytest.fixture(scope="module")
def folders(t5, tmp_path_factory):
    made = [tmp_path_factory.mktemp("store") for _ in range(2)]
    stores.build(t5, FIRST[:50], made[0])
    stores.build(t5, SECOND[:50], made[1])
    return made


def sources_of(pairs):
    return [source for source, _ in pairs]


def test_it_helps_its_domain_and_leaves_other_text_as_it_was(t5, folders):
    new = sources_of(FIRST[50:])
    plain, outputs = (
        t5.translate([*new, *SOURCES[:20]], stores.DECODE, scorer)
        for scorer in (None, scorer_of(t5, folders[0]))
    )
    assert not any(each.startswith(PAIRS[40][1]) for each in plain[:10])
    assert sum(each.startswith(PAIRS[40][1]) for each in outputs[:10]) >= 8
    assert outputs[10:] == plain[10:]


def test_several_stores_need_no_label(t5, folders):
    lines = sources_of(FIRST[50:54]), sources_of(SECOND[50:54])
    alone = [x for some, own in zip(lines, folders, strict=True) for x in translate(t5, some, own)]
    assert (
        translate(t5, [*lines[0], *lines[1]], *folders, folders[0] / ".." / folders[0].name)
        == alone
    )


def test_a_dev_set_that_a_store_does_not_help_shuts_it(t5, tmp_path):
    sources = sources_of(FIRST)
    dev = [
        (f"{a} {b}", PAIRS[n % 30][1])
        for n, (a, b) in enumerate(zip(sources * 2, "a" * 60 + "b" * 60, strict=True))
    ]
    report = stores.build(t5, [(source, "x x x") for source in sources], tmp_path, dev=dev)
    assert (report["dev_pairs"], report["held_out_pairs"]) == (120, 0)
    assert report["lambda"] < 0.15


def test_held_out_entries_see_neither_themselves_nor_their_twins(t5, tmp_path):
    """Each target is stored three times, as by three rounds, and has nothing like it elsewhere."""
    pairs = [(source + end, target) for source, target in PAIRS[40:42] for end in ("", "!", "?")]
    report = stores.build(t5, pairs, tmp_path)
    assert report["perplexity"] > 0.5 * report["unaided_perplexity"] > 2


def test_a_store_of_one_pair_serves_that_sentence_alone(family, load_model, tmp_path):
    translator = Translator(load_model(family), "fp32")
    stores.build(translator, PAIRS[40:41], tmp_path)
    lines = [SOURCES[40], *SOURCES[:2]]
    expected = [PAIRS[40][1], *translate(translator, lines)[1:]]
    assert translate(translator, lines, tmp_path) == expected


def scorer_of(translator, folder):
    store = Datastore.open(folder)
    loaded = Retriever(store, translator.device), weigher_of(store, translator.device)
    return RetrievalScorer(translator, [loaded])


@torch.inference_mode()
def test_search_scores_equal_forced_ones_and_shares_follow_from_them(t5, folders):
    scorer, lines = scorer_of(t5, folders[0]), [FIRST[55][0], SOURCES[3], FIRST[56][0]]
    decoded = t5.examples(lines, DecodeSettings(), scorer)
    found = t5.search([each.source for (each,) in decoded], DecodeSettings(), scorer)
    for (example,), hypothesis, shares in zip(
        decoded, found, shares_of(scorer, decoded), strict=True
    ):
        (chunk,) = forced(t5, [example])
        mixed = scorer([example.source])(chunk.queries)
        torch.testing.assert_close(mixed.exp().sum(1), torch.ones(len(mixed)))
        chosen = mixed.gather(1, chunk.targets)[:, 0]
        assert hypothesis.score == pytest.approx(float(chosen.mean()), abs=1e-3)
        # A token that no neighbour has keeps just the model's share, and none can keep less.
        model = ((mixed - chunk.log_probs).amin(1) + chunk.by_model - chosen).exp()
        assert sum(shares.values()) == pytest.approx(1 - float(model.mean()), abs=1e-3)


def test_explain_names_the_pair_that_was_copied(t5, tmp_path):
    stores.build(t5, PAIRS[40:44], tmp_path, stores.TRUSTING)
    row, blank = stores.explain(t5, [SOURCES[43], ""], tmp_path)
    assert (row["src"], row["tgt"]) == PAIRS[43] and row["retrieved"] > 0.99
    assert [(x["src"], x["tgt"], x["origin"]) for x in row["pairs"]] == [
        (*PAIRS[43], "/data/train")
    ]
    assert blank == {"src": "", "tgt": "", "retrieved": 0.0, "pairs": [], "unmatched_numbers": []}


@given(st.integers(0, 1000), st.integers(0, 40))
def test_signatures_estimate_the_overlap_of_tokens_and_pairs(seed, shared):
    tokens = random.Random(seed).sample(range(1, 300), 80)
    first, second = tokens[:40], tokens[:shared] + tokens[40 + shared :]
    a, b = ({*x, *zip([0, *x], x, strict=False)} for x in (first, second))
    estimate = similarity(*signatures([first] * 300 + [second])[-2:])
    assert float(estimate) == pytest.approx(len(a & b) / len(a | b), abs=0.2)


def test_typicality_by_hand():
    stored = Sources.of([[5, 5, 7], [7, 9]])
    assert stored.typicality([5, 8], torch.arange(10)) == pytest.approx(
        (math.log(0.9 * 2 / 5 * 15 * 8 + 0.1) + math.log(0.1)) / 2
    )
    assert stored.typicality([7], torch.arange(10), left_out=[0]) == pytest.approx(
        math.log(0.9 / 2 * 17 * 8 + 0.1)
    )


def test_ranks_follow_the_tokenizers_training_in_every_family(family, load_model):
    tokenizer = load_model(family).tokenizer
    tokens = torch.tensor([x for each in tokenizer.encode_sources(SOURCES) for x in each])
    used, counts = tokens[~torch.isin(tokens, torch.tensor(tokenizer.source_prefix))].unique(
        return_counts=True
    )
    ranks = tokenizer.source_ranks[used].float()
    assert ranks[counts > 10].mean() < 0.8 * ranks[counts < 3].mean()


def test_ranks_do_not_depend_on_ids(model_folder, tmp_path):
    folder = model_folder("marian").copy(tmp_path / "sorted")
    ids = json.loads((folder / "vocab.json").read_text())
    first, second, *pieces, last = ids
    alphabetical = [first, second, *sorted(pieces), last]
    (folder / "vocab.json").write_text(json.dumps({x: n for n, x in enumerate(alphabetical)}))
    sources = (ModelSource.find(str(each)) for each in (model_folder("marian"), folder))
    before, after = (Tokenizer(each, "en", "de") for each in sources)
    ours, theirs = (each.encode_sources([" ".join(SOURCES)])[0] for each in (before, after))
    assert ours != theirs and torch.equal(before.source_ranks[ours], after.source_ranks[theirs])


def test_a_store_yields_to_a_likelier_one_unless_it_has_a_close_match():
    def trusted(*stores):
        return trust(stores, torch.arange(10), sentence, signatures([sentence])[0])

    sentence, willing, unwilling = [5, 6, 7, 8], (-9, -8), (8, 9)
    likely, less = Sources.of([[8, 7], [6, 5]]), Sources.of([[8, 7], [6, 5], [9] * 40])
    matching = Sources.of([sentence, [9] * 40])
    assert trusted((less, willing)) == [1] and trusted((less, unwilling)) == [0]
    assert trusted((less, willing), (likely, willing), (likely, willing)) == [0, 1, 1]
    assert trusted((less, willing), (likely, unwilling)) == [1, 0]
    assert trusted((matching, unwilling), (likely, willing)) == [1, 1]
