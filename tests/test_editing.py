"""Adding pairs to a datastore and removing them, through the commands."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shell
import stores
from adaptmt.errors import AdaptmtError
from adaptmt.retrieval import editing, indexing, shard
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.sources import Sources
from adaptmt.storage.files import exclusively
from stores import pairs_in, translate
from tiny_models import PAIRS, SOURCES


def datastore(*arguments):
    command = ["datastore", *map(str, arguments)]
    return shell.command(*command)


def write_pairs(stem, pairs):
    for side, language in enumerate(("en", "de")):
        text = "".join(f"{pair[side]}\n" for pair in pairs)
        stem.with_name(f"{stem.name}.{language}").write_text(text, "utf-8")


def on_disk(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


@pytest.fixture(scope="module")
def built(t5, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    stores.build(t5, PAIRS[30:50], folder)
    return folder


@pytest.fixture
def store(built, tmp_path):
    return built.copy(tmp_path / "store")


def test_the_newest_post_edit_wins_to_the_letter_until_it_is_removed(t5, store):
    before = translate(t5, SOURCES[40:41], store)
    for target in ("Erst <so>.", "Dann  {anders}."):
        datastore("add", store, f"--source= {SOURCES[40]}", f"--target={target}")
    assert translate(t5, SOURCES[40:41], store) == ["Dann {anders}."]
    datastore("remove", store, "--target=Dann {anders}.")
    assert translate(t5, SOURCES[40:41], store) == ["Erst <so>."]
    datastore("remove", store, f"--source={SOURCES[40]}", "--target=Erst <so>.")
    assert translate(t5, SOURCES[40:41], store) == before


def test_single_post_edits_share_shards(t5, store, monkeypatch):
    monkeypatch.setattr(editing, "MERGED_PAIRS", 3)
    for pair in PAIRS[:5]:
        editing.add_pairs(store, t5, [pair])
    assert [*map(shard.count_pairs, Datastore.open(store).shards)] == [10, 10, 3, 2]
    assert pairs_in(store)[20:] == PAIRS[:5] and len([*(store / "shards").iterdir()]) == 4


def test_a_post_edit_reaches_a_similar_sentence(t5, store):
    line, (source, target) = SOURCES[3].replace(".", "!"), PAIRS[3]
    datastore("add", store, f"--source={source}", f"--target={target}")
    (row,) = stores.explain(t5, [line], store)
    assert line != source and row["pairs"][0]["src"] == source and row["pairs"][0]["post_edit"]


def test_a_file_is_added_once_and_removed_whole_after_it_is_gone(store, tmp_path):
    write_pairs(tmp_path / "edits.v2", [*PAIRS[:3], PAIRS[30], ("No translation.", "")])
    assert "added 4 pairs" in datastore("add", store, "--data", tmp_path / "edits.v2.en")
    assert "had 4 already" in datastore("add", store, "--data", tmp_path / "edits.v2")
    assert f"4 pairs added from {tmp_path / 'edits.v2'}" in datastore("info", store)
    for path in tmp_path.glob("edits.*"):
        path.unlink()
    assert "removed 4 pairs" in datastore("remove", store, "--origin", tmp_path / "edits.v2.de")
    assert pairs_in(store) == PAIRS[30:50]


def test_removed_text_is_gone_from_the_disk(t5, store, tmp_path):
    def traces(pair):
        tensors, _ = shard.entries(t5, [pair])
        source = t5.tokenizer.without_signals(t5.tokenizer.encode_sources([pair[0]])[0])
        tokens = tensors["values"], torch.tensor(source, dtype=torch.int32)
        texts = (json.dumps(side, ensure_ascii=False).encode() for side in pair)
        return [each in on_disk(store) for each in (*texts, *(x.numpy().tobytes() for x in tokens))]

    write_pairs(tmp_path / "private", PAIRS[33:35])
    assert all(traces(PAIRS[33]))
    datastore("remove", store, "--data", tmp_path / "private")
    assert not any(traces(PAIRS[33]) + traces(PAIRS[34])) and all(traces(PAIRS[35]))


def test_an_emptied_store_translates_as_the_model_does_and_can_be_refilled(t5, store):
    datastore("remove", store, "--origin=/data/train")
    assert translate(t5, SOURCES[40:42], store) == translate(t5, SOURCES[40:42])
    editing.add_pairs(store, t5, PAIRS[:2])
    assert pairs_in(store) == PAIRS[:2] and all(translate(t5, SOURCES[40:42], store))


@settings(max_examples=8)
@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(20, 59), max_size=25)), max_size=4))
def test_any_edits_leave_the_index_and_the_sources_in_step(t5, built, tmp_path_factory, edits):
    folder = built.copy(tmp_path_factory.mktemp("edited") / "store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexing, "MAX_EXACT_KEYS", Datastore.open(folder).size)
        for adds, numbers in [(True, {0, 1}), *edits]:
            pairs = [PAIRS[number] for number in numbers]
            if adds:
                editing.add_pairs(folder, t5, pairs)
            else:
                editing.remove_pairs(folder, lambda pair, _, pairs=pairs: pair in pairs)
        store = Datastore.open(folder)
        assert bool(store.index) == (store.size > indexing.MAX_EXACT_KEYS)
    retriever, (fresh, _) = Retriever(store, t5.device), shard.entries(t5, pairs_in(folder))
    assert torch.equal(retriever.search(fresh["keys"], 1).tokens[:, 0], fresh["values"].long())
    expected = Sources.joined(Sources.in_shard(each, t5.tokenizer) for each in store.shards)
    assert torch.equal(retriever.sources.signatures, expected.signatures)
    assert torch.equal(retriever.sources.tokens, expected.tokens)


def test_an_edit_that_fails_changes_nothing(t5, store, monkeypatch):
    def full(*_):
        raise OSError("no space")

    before = on_disk(store)
    monkeypatch.setattr(Datastore, "save", full)
    for edit in (["add", "--source=a", "--target=b"], ["remove", f"--source={SOURCES[31]}"]):
        with pytest.raises(OSError, match="no space"):
            datastore(*edit, store)
    assert on_disk(store) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add", "--source=a"], "give --source and --target"),
        (["add", "--source=" + "long " * 600, "--target=lang"], "too long"),
        (["add", "--data=nowhere"], "nowhere.en: No such file"),
        (["remove"], "give --source, --target or both"),
        (["remove", "--source= ", "--target=x"], "give --source, --target or both"),
        (["remove", "--origin=elsewhere"], "holds no such pair"),
    ],
)
def test_a_bad_edit_is_refused(store, arguments, message):
    with pytest.raises(AdaptmtError, match=message):
        datastore(*arguments, store)
    assert pairs_in(store) == PAIRS[30:50]


def test_other_weights_a_second_editor_and_a_runs_store_are_refused(
    store, model_folder, tmp_path, monkeypatch
):
    edit = "--source=a", "--target=b"
    with pytest.raises(AdaptmtError, match="other weights"):
        datastore("add", store, *edit, "--model", model_folder("flan-t5"))
    monkeypatch.setattr(editing, "PATIENCE_SECONDS", 0.1)
    with exclusively(store / ".lock", ""), pytest.raises(AdaptmtError, match="another command"):
        datastore("add", store, *edit)
    Datastore.open(store).save(tmp_path / "step")
    with pytest.raises(AdaptmtError, match="belongs to a run"):
        datastore("add", tmp_path / "step", *edit)
    datastore("copy", tmp_path / "step", "--out", tmp_path / "copy")
    datastore("add", tmp_path / "copy", *edit)
    assert pairs_in(tmp_path / "copy") == [*pairs_in(store), ("a", "b")]
