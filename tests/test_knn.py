import math
import shutil
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

import tiny_models
from adaptmt.decoding.search import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.knn import approximate, shard
from adaptmt.knn.datastore import Datastore, Retriever
from adaptmt.knn.exact import ExactIndex
from adaptmt.knn.fitting import FitSettings, screen
from adaptmt.knn.mixing import Mixing, Neighbours
from adaptmt.knn.scorer import RetrievalScorer
from tiny_models import PAIRS, SOURCES

CPU = torch.device("cpu")
TRUSTING = Mixing(k=1, tau=1.0, lambda_=0.99)


@pytest.fixture(scope="module")
def translator(load_model):
    return Translator(load_model("t5"), "fp32")


def store_of(translator, pairs, folder):
    shard.write(folder / "shard", translator, pairs)
    return Datastore.over([folder / "shard"], translator.model, folder)


def translate(translator, lines, *stores):
    loaded = [(Retriever(store, CPU), mixing) for store, mixing in stores]
    scorer = RetrievalScorer(translator.log_probs, loaded)
    return translator.translate(lines, DecodeSettings(), scorer)


def test_keys_are_transformers_final_decoder_states(translator, model_folder):
    oracle, tokenizer = tiny_models.load(model_folder("t5"))
    labels, outputs = tiny_models.forced(
        "t5", oracle, tokenizer, PAIRS[:5], output_hidden_states=True
    )
    tensors, kept = shard.entries(translator, [*PAIRS[:5], ("too long " * 300, "zu lang")])
    assert kept == PAIRS[:5]
    assert tensors["values"].tolist() == labels[labels >= 0].tolist()
    expected = outputs.decoder_hidden_states[-1][labels >= 0]
    torch.testing.assert_close(tensors["keys"].float(), expected, atol=1e-2, rtol=1e-3)


def test_mixing_by_hand():
    distances = torch.tensor([[0.0, 2 * math.log(2), 2 * math.log(2), math.inf]])
    neighbours = Neighbours(distances, torch.tensor([[2, 0, 2, 1]]))
    mixed = Mixing(4, 2.0, 0.4).mix(torch.tensor([[0.5, 0.3, 0.2]]).log(), neighbours)
    assert mixed.exp()[0].tolist() == pytest.approx([0.3 + 0.1, 0.18, 0.12 + 0.3])


@given(st.integers(0, 1000), st.floats(0, 0.99), st.floats(0.01, 100))
def test_a_mixture_is_a_distribution_even_where_nothing_was_found(seed, lambda_, tau):
    torch.manual_seed(seed)
    log_probs, distances = torch.randn(4, 9).log_softmax(-1), 50 * torch.rand(4, 6)
    distances[0] = math.inf
    neighbours = Neighbours(distances, torch.randint(9, (4, 6)))
    mixed = Mixing(6, tau, lambda_).mix(log_probs.clone(), neighbours)
    torch.testing.assert_close(mixed.exp().sum(1), torch.ones(4))
    assert torch.equal(mixed[0], log_probs[0])
    assert torch.equal(Mixing(6, tau, 0.0).mix(log_probs.clone(), neighbours), log_probs)


def test_lambda_zero_equals_no_retrieval(translator, tmp_path):
    store = store_of(translator, PAIRS, tmp_path)
    plain = translator.translate(SOURCES[30:], DecodeSettings())
    assert translate(translator, SOURCES[30:], (store, Mixing(8, 1.0, 0.0))) == plain
    assert translate(translator, SOURCES[30:], (store, Mixing(8, 1.0, 0.5))) != plain


def test_retrieval_gives_back_stored_translations(family, load_model, tmp_path):
    translator, pairs = Translator(load_model(family), "fp32"), PAIRS[40:43]
    store = store_of(translator, pairs, tmp_path)
    sources, targets = map(list, zip(*pairs, strict=True))
    assert translate(translator, sources, (store, TRUSTING)) == targets


def test_with_two_stores_each_sentence_finds_its_own(translator, tmp_path):
    stores = [(store_of(translator, [PAIRS[i]], tmp_path / str(i)), TRUSTING) for i in (40, 41)]
    assert translate(translator, SOURCES[40:42], *stores) == [PAIRS[40][1], PAIRS[41][1]]


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 10))
def test_exact_search_equals_brute_force(seed, size, k):
    torch.manual_seed(seed)
    keys, queries = torch.randn(size, 6), torch.randn(5, 6)
    expected = (queries[:, None] - keys).square().sum(-1).topk(min(k, size), largest=False)
    torch.testing.assert_close(ExactIndex(keys).search(queries, k), tuple(expected))


def test_faiss_finds_what_exact_search_finds(tmp_path):
    torch.manual_seed(0)
    centres = 3 * torch.randn(100, 24)
    keys = (centres[torch.randint(100, (20_000,))] + torch.randn(20_000, 24)).half()
    queries = centres + torch.randn(100, 24)
    shards = [tmp_path / str(number) for number in range(3)]
    for folder, some in zip(shards, keys.split([15_000, 0, 5_000]), strict=True):
        folder.mkdir()
        save_file({"keys": some.clone()}, folder / shard.ENTRIES)
    approximate.build(shards, len(keys), tmp_path / "index")
    index = approximate.ApproximateIndex(tmp_path / "index", CPU)
    distances, ids = index.search(queries, 8)
    exact_distances, exact_ids = ExactIndex(keys).search(queries, 8)
    assert (ids[:, :, None] == exact_ids[:, None]).any(-1).float().mean() > 0.95
    torch.testing.assert_close(distances, exact_distances, rtol=0.1, atol=0)
    distances, ids = index.search(queries, 10_000)  # more than the probed lists hold
    assert distances[:, -1].isinf().all() and (ids >= 0).all()


def test_screening_trusts_a_store_as_far_as_it_helps(translator, tmp_path):
    def likeliest(pairs, name, **options):
        retriever = Retriever(store_of(translator, pairs, tmp_path / name), CPU)
        return screen(translator, retriever, dev, FitSettings(**options))

    dev = PAIRS[:6]
    assert [each.lambda_ for each in likeliest(dev, "same")] == [0.7, 0.8, 0.9]
    assert [each.lambda_ for each in likeliest([("Salt.", "x y z")], "useless")] == [0.1, 0.2, 0.3]
    assert likeliest(dev, "fixed", k=3, tau=7.0, lambda_=0.25) == [Mixing(3, 7.0, 0.25)]


def test_an_exported_store_stands_alone_and_knows_its_model(translator, load_model, tmp_path):
    store = replace(store_of(translator, PAIRS[40:42], tmp_path / "work"), mixing=TRUSTING)
    store.export(tmp_path / "out")
    shutil.rmtree(tmp_path / "work")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    opened = Datastore.open(moved)
    assert translate(translator, SOURCES[40:41], (opened, opened.mixing)) == [PAIRS[40][1]]
    opened.check(load_model("t5"), moved)
    with pytest.raises(AdaptmtError, match=r"other weights.*adaptmt datastore build"):
        opened.check(load_model("flan-t5"), moved)
    with pytest.raises(AdaptmtError, match="translates en to de, not de to en"):
        opened.check(load_model("flan-t5", "de", "en"), moved)
    (opened.shards[0] / shard.ENTRIES).write_bytes(b"cut")
    with pytest.raises(AdaptmtError, match="missing or damaged"):
        Retriever(opened, CPU)
