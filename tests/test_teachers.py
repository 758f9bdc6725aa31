"""What students and datastores get from a model: the sentences that pass its checks."""

from dataclasses import replace

import pytest

import in_process
import stores
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.methods.shared import engine as engines
from adaptmt.methods.shared.engine import Engine
from adaptmt.methods.shared.indexing import _write_shard
from adaptmt.retrieval import shard
from adaptmt.translation.protecting import SentenceTranslator
from tiny_models import PAIRS
from word_for_word import WordForWord, translated

LOOP = "Tür, " * 6


@pytest.fixture
def engine(t5):
    return Engine(t5.model.source, "tiny", "en", "de", DecodeSettings(), "fp32", "fp32")


def speaking(model, monkeypatch, only_for=None):
    load = engines._load
    model.translator, model.use = model, lambda datastores: None
    model.render = model.pipeline.render
    monkeypatch.setattr(
        engines, "_load", lambda *x: model if only_for in (None, x[1]) else load(*x)
    )


def test_a_student_gets_single_sentences_with_masks_and_none_that_loops(engine, monkeypatch):
    model = WordForWord(lambda text: LOOP if "wall" in text else translated(text))
    speaking(model, monkeypatch)
    (examples,) = engine.teach(["Open the <b>door</b>. Paint the wall. Take ≥ 5 files."])
    texts = [each and tuple(map(model.tokenizer.decode, each[:2])) for each in examples]
    assert texts == [
        ("Open the door.", "Öffne die Tür."),
        None,
        ("Take X1 5 files.", "Nimm X1 5 Dateien."),
    ]


def test_a_back_translation_that_loops_is_not_stored(engine, monkeypatch, tmp_path):
    speaking(
        WordForWord(lambda text: LOOP if "wall" in text else translated(text)), monkeypatch, "back"
    )
    counts = _write_shard(
        engine, replace(engine, identity="back"), [], tmp_path, ["Door. File.", "The wall."]
    )
    assert shard.read_pairs(tmp_path) == [("Tür. Datei.", "Door. File.")] and counts["unsound"] == 1


def test_a_teacher_with_no_sound_translation_is_counted_and_not_learnt_from(
    model_folder, monkeypatch, tmp_path
):
    decode = SentenceTranslator._decode
    never_ending = lambda *x: [each._replace(is_cut=True) for each in decode(*x)]  # noqa: E731
    monkeypatch.setattr(SentenceTranslator, "_decode", never_ending)
    keys = (
        "methods=[scd,scd-plus]",
        "domains=[recipes,football]",
        "eval.stages=last",
        "scd.sentences=4",
    )
    run = in_process.run(f"model={model_folder('t5')}", *keys, f"output={tmp_path}")
    losses = [x.losses(run.store)[0] for x in run.plan.steps if x.trains]
    assert not any("distillation" in each for each in losses)
    assert "whose translation failed a check" in (tmp_path / "dropped.jsonl").read_text()


def test_a_tagged_memory_serves_plain_text_and_its_own_sources_to_the_letter(t5, tmp_path):
    tagged = [
        tuple(x.replace(" ", " <b>", 1).replace(".", "</b>.") for x in pair) for pair in PAIRS[:6]
    ]
    stores.build(t5, tagged, tmp_path, stores.TRUSTING, real=True)
    assert stores.translate(t5, [PAIRS[0][0], tagged[1][0]], tmp_path) == [
        PAIRS[0][1],
        tagged[1][1],
    ]
