"""Keys, mixing with a fixed lambda, and a datastore's files."""

import math
import shutil
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stores
import tiny_models
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.forcing import forced
from adaptmt.retrieval.likelihood_search import FitSettings, likeliest, score_grid
from adaptmt.retrieval.mixing import Mixing, mix
from adaptmt.retrieval.retriever import Retriever
from stores import TRUSTING, translate
from tiny_models import PAIRS, SOURCES


def test_keys_are_transformers_final_decoder_states(t5, model_folder):
    oracle, tokenizer = tiny_models.load(model_folder("t5"))
    labels, outputs = tiny_models.forced(
        "t5", oracle, tokenizer, PAIRS[:5], output_hidden_states=True
    )
    tensors, kept = shard.entries(t5, [*PAIRS[:5], ("too long " * 300, "zu lang")])
    assert kept == PAIRS[:5]
    assert tensors["values"].tolist() == labels[labels >= 0].tolist()
    expected = outputs.decoder_hidden_states[-1][labels >= 0]
    torch.testing.assert_close(tensors["keys"].float(), expected, atol=1e-2, rtol=1e-3)


def test_mixing_by_hand():
    distances = torch.tensor([[0.0, 2 * math.log(2), 2 * math.log(2), math.inf]])
    log_odds, tokens = Mixing(4, 2.0, 0.4).log_odds(distances), torch.tensor([[2, 0, 2, 1]])
    mixed = mix(torch.tensor([[0.5, 0.3, 0.2]]).log(), tokens, log_odds)
    assert mixed.exp()[0].tolist() == pytest.approx([0.3 + 0.1, 0.18, 0.12 + 0.3])


@given(st.integers(0, 1000), st.floats(0, 0.99), st.floats(0.01, 100))
def test_a_mixture_is_a_distribution_even_where_nothing_was_found(seed, lambda_, tau):
    torch.manual_seed(seed)
    log_probs, distances = torch.randn(4, 9).log_softmax(-1), 50 * torch.rand(4, 6)
    distances[0] = math.inf
    tokens = torch.randint(9, (4, 6))
    mixed = mix(log_probs.clone(), tokens, Mixing(6, tau, lambda_).log_odds(distances))
    torch.testing.assert_close(mixed.exp().sum(1), torch.ones(4))
    assert torch.equal(mixed[0], log_probs[0])
    unmixed = mix(log_probs.clone(), tokens, Mixing(6, tau, 0.0).log_odds(distances))
    assert torch.equal(unmixed, log_probs)


@pytest.mark.parametrize("lambda_", [0.0, 0.5])
def test_only_lambda_zero_equals_no_retrieval(t5, tmp_path, lambda_):
    stores.build(t5, PAIRS, tmp_path, Mixing(8, 1.0, lambda_))
    plain = translate(t5, SOURCES[30:])
    assert (translate(t5, SOURCES[30:], tmp_path) == plain) == (lambda_ == 0)


def test_retrieval_gives_back_stored_translations(family, load_model, tmp_path):
    translator, pairs = Translator(load_model(family), "fp32"), PAIRS[40:43]
    stores.build(translator, pairs, tmp_path, TRUSTING)
    sources, targets = map(list, zip(*pairs, strict=True))
    assert translate(translator, sources, tmp_path) == targets


def test_with_two_stores_each_sentence_finds_its_own(t5, tmp_path):
    for number in (40, 41):
        stores.build(t5, [PAIRS[number]], tmp_path / str(number), TRUSTING)
    assert translate(t5, SOURCES[40:42], *tmp_path.iterdir()) == [PAIRS[40][1], PAIRS[41][1]]


def test_the_likelihood_search_trusts_a_store_as_far_as_it_helps(t5, tmp_path):
    def best(pairs, name, **options):
        stores.build(t5, pairs, tmp_path / name, TRUSTING)
        retriever = Retriever(Datastore.open(tmp_path / name), t5.device)
        return likeliest(t5, retriever, dev, FitSettings(**options))

    dev = PAIRS[:6]
    assert [each.lambda_ for each in best(dev, "same")] == [0.7, 0.8, 0.9]
    assert [each.lambda_ for each in best([("Salt.", "x y z")], "useless")] == [0.1, 0.2, 0.3]
    assert best(dev, "fixed", k=3, tau=7.0, lambda_=0.25) == [Mixing(3, 7.0, 0.25)]


def test_one_retrieval_gives_each_setting_what_its_own_mixture_gives(t5, tmp_path):
    stores.build(t5, PAIRS[:30], tmp_path, TRUSTING)
    retriever, dev = Retriever(Datastore.open(tmp_path), t5.device), PAIRS[27:34]
    grid = [FitSettings(k, tau, x) for k in (1, 4, 16) for tau in (0.5, 50) for x in (0, 0.3, 0.8)]
    (chunk,) = forced(t5, t5.tokenizer.examples(dev))
    found = score_grid(t5, retriever, dev, grid)
    for each, (likelihood, accuracy) in zip(grid, found, strict=True):
        distances, _, tokens = retriever.search(chunk.queries.states, each.k)
        votes = (-distances / each.tau).softmax(1) * each.lambda_
        mixed = ((1 - each.lambda_) * chunk.log_probs.exp()).scatter_add(1, tokens, votes)
        by_target = mixed.gather(1, chunk.targets).log().tolist()
        assert likelihood == pytest.approx(fmean(x for (x,) in by_target), abs=1e-4)
        assert accuracy == pytest.approx(fmean((mixed.argmax(1) == chunk.targets[:, 0]).tolist()))
    assert len({each.accuracy for each in found}) > 3


def test_an_exported_store_stands_alone_and_knows_its_model(t5, load_model, tmp_path):
    stores.build(t5, PAIRS[40:42], tmp_path / "work", TRUSTING)
    Datastore.open(tmp_path / "work").export(tmp_path / "out")
    shutil.rmtree(tmp_path / "work")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    opened = Datastore.open(moved)
    assert translate(t5, SOURCES[40:41], moved) == [PAIRS[40][1]]
    with pytest.raises(AdaptmtError, match=r"other weights.*adaptmt datastore build"):
        opened.check(load_model("flan-t5"), moved)
    with pytest.raises(AdaptmtError, match="translates en to de, not de to en"):
        opened.check(load_model("flan-t5", "de", "en"), moved)
    (opened.shards[0] / shard.ENTRIES).write_bytes(b"cut")
    with pytest.raises(AdaptmtError, match="missing or damaged"):
        translate(t5, [], moved)
