"""Edits and damage: nothing is lost, and an error names its file."""

import json
import re
import resource
import signal

import pytest
from safetensors.torch import load_file, save_file

import adaptmt
import format_2
import stores
from adaptmt.errors import AdaptmtError
from adaptmt.retrieval import indexing
from adaptmt.retrieval.datastore import MANIFEST, Datastore
from adaptmt.retrieval.editing import add_pairs, remove_pairs
from adaptmt.retrieval.retriever import Retriever
from stores import pairs_in, translate
from tiny_models import PAIRS, SOURCES


def contents(folder):
    paths = (x for x in folder.rglob("*") if x.is_file() and x.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def remove(folder, unwanted):
    return remove_pairs(folder, lambda pair, _: pair == unwanted)


@pytest.fixture(scope="module", autouse=True)
def always_indexed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexing, "MAX_EXACT_KEYS", 0)
        yield


@pytest.fixture(scope="module")
def built(t5, tmp_path_factory):
    stores.build(t5, PAIRS[30:50], folder := tmp_path_factory.mktemp("store"), real=True)
    return folder


@pytest.fixture
def store(built, tmp_path):
    return built.copy(tmp_path / "store")


def test_an_edit_writes_only_the_files_of_the_shard_that_it_changes(t5, store):
    (store / "shards/notes.txt").write_text("a user's own")
    before = contents(store)
    add_pairs(store, t5, PAIRS[:1])
    added = contents(store)
    assert {x for x in before if added[x] != before[x]} == {MANIFEST}
    assert sum(len(added[x]) for x in added.keys() - before) < sum(map(len, before.values())) / 10
    remove(store, PAIRS[49])
    gone = {name for name, content in added.items() if contents(store).get(name) != content}
    assert gone == {MANIFEST, *(x for x in added if "/00001" in x)} and len(gone) == 6


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("shards/00001", "shards/00007"),
        ("shards/00001", "shards/00000"),
        ("codes/00001", "codes/0000x"),
        ('"index"', '"indey"'),
    ],
)
def test_a_wrong_byte_in_the_manifest_costs_no_file(t5, store, right, wrong):
    (store / MANIFEST).write_text((store / MANIFEST).read_text().replace(right, wrong))
    before = contents(store)
    for edit in (lambda: remove(store, PAIRS[31]), lambda: add_pairs(store, t5, PAIRS[:1])):
        with pytest.raises(AdaptmtError, match=MANIFEST):
            edit()
    assert contents(store) == before


@pytest.mark.parametrize(
    "name",
    [
        *("gate.safetensors", "space.safetensors", "sources/00000.safetensors"),
        *("codes/00001.safetensors", "shards/00001/pairs.jsonl"),
    ],
)
@pytest.mark.parametrize("place", [3, 20, -10, -400])
def test_a_wrong_byte_in_any_file_is_named(t5, store, name, place):
    content = bytearray((store / name).read_bytes())
    content[place] ^= 1
    (store / name).write_bytes(content)
    with pytest.raises(AdaptmtError, match=re.escape(name)):
        translate(t5, SOURCES[:1], store)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("gate.safetensors", "k"),
        ("sources.safetensors", "lengths"),
        ("shards/00000/entries.safetensors", "values"),
        ("shards/00000/entries.safetensors", "lengths"),
    ],
)
def test_without_checksums_a_huge_number_is_still_named(t5, store, name, tensor):
    format_2.downgrade(store)
    tensors = {key: each.clone() for key, each in load_file(store / name).items()}
    tensors[tensor].view(-1)[0] += 2**24
    save_file(tensors, store / name)
    with pytest.raises(AdaptmtError, match=re.escape(name)):
        translate(t5, SOURCES[:1], store)


def test_a_full_disk_is_named_and_changes_nothing(t5, store):
    before, limits = contents(store), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    for edit in (lambda: remove(store, PAIRS[31]), lambda: add_pairs(store, t5, PAIRS[:5])):
        with pytest.raises(AdaptmtError, match=r"cannot write .*entries\.safetensors"):
            try:
                resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
                edit()
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    signal.signal(signal.SIGXFSZ, handler)
    assert contents(store) == before


def test_a_running_translator_takes_up_each_edit(t5, model_folder, store):
    loaded = adaptmt.load(model_folder("t5"), "en", "de", [store], precision="fp32")
    lines = [SOURCES[0], SOURCES[31]]
    add_pairs(store, t5, [(SOURCES[0], "Neu.")])
    assert loaded.translate(lines) == ["Neu.", PAIRS[31][1]]
    remove(store, (SOURCES[0], "Neu."))
    remove(store, PAIRS[31])
    rows = loaded.explain(lines)
    assert rows == adaptmt.load(model_folder("t5"), "en", "de", [store], precision="fp32").explain(
        lines
    )
    assert rows[0]["tgt"] != "Neu." and PAIRS[31][0] not in json.dumps(rows[1]["pairs"])


def test_an_edit_in_the_middle_of_a_call_or_of_loading_does_no_harm(t5, store, monkeypatch):
    lines = [each.replace(".", "!") for each in SOURCES[30:34]]
    expected, running = stores.explain(t5, lines, store), stores.adapted(t5, store)
    load, edits = Retriever.__init__, [PAIRS[31]]

    def load_after_an_edit(*arguments):
        if edits:
            remove(store, edits.pop())
        load(*arguments)

    monkeypatch.setattr(Retriever, "__init__", load_after_an_edit)
    assert stores.explain(t5, lines, store) == stores.explain(t5, lines, store) != expected
    assert running.explain(lines, running.render(lines, stores.DECODE)) == expected


def test_format_2_opens_unchanged_and_its_first_edit_migrates_it(t5, store):
    lines = [each.replace(".", "!") for each in SOURCES[30:34]]
    expected = translate(t5, lines, store)
    format_2.downgrade(store, "/data/train")
    before = contents(store)
    assert translate(t5, lines, store) == expected and contents(store) == before
    Datastore.open(store).export(copy := store.with_name("copy"))
    for folder in (store, copy):
        add_pairs(folder, t5, PAIRS[:1])
        remove(folder, PAIRS[49])
        assert pairs_in(folder) == [*PAIRS[30:49], PAIRS[0]]
        assert translate(t5, lines, folder) == expected
        assert len(Datastore.open(folder).codes) == 3 and "sources.safetensors" not in contents(
            folder
        )
    (store / MANIFEST).write_text(json.dumps({"format": 4}))
    with pytest.raises(AdaptmtError, match="has format 4"):
        Datastore.open(store)
