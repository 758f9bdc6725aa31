"""Every index against exact search, and exact search against brute force."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import stores
from adaptmt.retrieval import approximate, indexing, retriever, shard
from adaptmt.retrieval.approximate import ApproximateIndex
from adaptmt.retrieval.datastore import Datastore, numbered
from adaptmt.retrieval.exact import ExactIndex, ExactStream
from adaptmt.retrieval.projection import LdaProjection, as_stored
from tiny_models import PAIRS

CPU = torch.device("cpu")


def overlap(ids, exact):
    return float((ids[:, :, None] == exact[:, None]).any(-1).float().mean())


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 10), st.integers(1, 15))
def test_exact_search_equals_brute_force_also_in_pieces(seed, size, k, piece):
    torch.manual_seed(seed)
    keys, queries = torch.randn(size, 6), torch.randn(5, 6)
    expected = (queries[:, None] - keys).square().sum(-1).topk(min(k, size), largest=False)
    torch.testing.assert_close(ExactIndex(keys).search(queries, k), tuple(expected))
    stream = ExactStream(queries, k)
    for some in (keys[:0], *keys.split(piece)):
        stream.add(some)
    assert torch.equal(stream.ids, expected.indices)


@pytest.fixture(scope="module", params=["SQ8", "PQ128x4np"])
def indexed(request, tmp_path_factory):
    torch.manual_seed(0)
    folder, centres = tmp_path_factory.mktemp("index"), 3 * torch.randn(100, 24)
    tokens = torch.randint(100, (20_000,))
    keys = (centres[tokens] + torch.randn(20_000, 24)).half()
    shards = [folder / str(number) for number in range(3)]
    for each, rows in zip(shards, torch.arange(20_000).split([15_000, 0, 5_000]), strict=True):
        shard.save(each, {"keys": keys[rows], "values": tokens[rows]}, [])
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "SQ8":
            patch.setattr(approximate, "MAX_SCALAR_KEYS", 0)
        sample = indexing.sample_of(shards, len(keys))
        store = Datastore("", "", "", "", len(keys), tuple(shards), ())
        store = indexing.indexed(store, sample, folder / "index", numbered(folder, "codes", 3))
    assert store.index_report.kind.endswith(request.param)
    return keys.float(), store


def test_faiss_finds_what_exact_search_finds_and_says_how_much(indexed):
    (keys, store), report = indexed, indexed[1].index_report
    index, queries = ApproximateIndex(store.index, store.codes, CPU), keys[::20]
    (distances, ids), exact = (x.search(queries, report.k + 1) for x in (index, ExactIndex(keys)))
    assert report.recall == pytest.approx(overlap(exact[1][:, 1:], ids), abs=0.02)
    assert report.recall > 0.8
    torch.testing.assert_close(distances[:, 1:], exact[0][:, 1:], rtol=0.3, atol=0)
    distances, ids = index.search(queries[:5], 10_000)  # more than the probed lists hold
    assert distances[:, -1].isinf().all() and (ids >= 0).all()


def test_keys_are_numbered_in_the_order_of_the_codes_files(indexed):
    keys, store = indexed
    _, ids = ApproximateIndex(store.index, store.codes[::-1], CPU).search(keys[14_000:16_000], 1)
    assert ids[:, 0].tolist() == [*range(19_000, 20_000), *range(1000)]


def test_the_index_follows_the_size_and_the_device():
    assert approximate.kind_for(160_000, 256, on_gpu=True) == "IVF800,SQ8"
    assert approximate.kind_for(19_000_000, 256, on_gpu=False) == "RR256,IVF4359,PQ128x4np"
    assert approximate.kind_for(19_000_000, 1000, on_gpu=True) == "RR1024,IVF4359,PQ64np"


def test_the_space_sees_past_directions_that_say_nothing_of_the_token():
    torch.manual_seed(0)
    tokens, loudness = torch.randint(30, (6000,)), torch.tensor([8.0] * 6 + [0.1] * 10)
    keys = torch.randn(30, 16)[tokens] * 0.5 + torch.randn(6000, 16) * loudness

    def accuracy(transform):
        _, ids = ExactIndex(transform(keys[500:])).search(transform(keys[:500]), 1)
        return (tokens[500:][ids[:, 0]] == tokens[:500]).float().mean()

    assert (
        accuracy(as_stored) < 0.5 and accuracy(LdaProjection.fit(keys[500:], tokens[500:])) > 0.95
    )


def test_a_gpus_scan_of_a_gated_store_finds_what_exact_search_does(t5, tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "MAX_EXACT_KEYS", 0)
    stores.build(t5, PAIRS, tmp_path)
    store, queries = Datastore.open(tmp_path), torch.cat(t5.states(t5.tokenizer.examples(PAIRS)))
    store.index.unlink()
    monkeypatch.setitem(retriever.MAX_SCANNED_KEYS, "cpu", store.size)
    scanned, exact = (
        retriever.Retriever(each, t5.device).search(queries[:200], 8)
        for each in (store, replace(store, index=None))
    )
    torch.testing.assert_close(scanned.distances, exact.distances, atol=5e-3, rtol=0)
