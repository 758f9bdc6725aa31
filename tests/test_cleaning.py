"""Bad pairs stay out of training, and are listed."""

import random

import pytest

import adaptmt
import in_process
from adaptmt.errors import AdaptmtError
from in_process import final
from small_sample import SAMPLE
from toy_language import Instruction

FRENCH = "Veuillez prendre deux comprimés rouges chaque jour avant le repas, avec de l'eau."


def run(model, folder, pairs, *overrides):
    (data := folder / "data" / "pills").mkdir(parents=True)
    for side, language in enumerate(("en", "de")):
        (data / f"train.{language}").write_text("".join(f"{x[side]}\n" for x in pairs), "utf-8")
        (SAMPLE / "recipes" / f"test.{language}").copy_into(data)
    job = [f"model={model}", f"data={data.parent}", "methods=[finetune]", "train.clean=true"]
    return in_process.run(*job, "train.steps=1", f"output={folder / 'output'}", *overrides)


def listed(done):
    return {row["reason"]: row["lines"] for row in adaptmt.read_results(done.output).dropped}


def test_each_kind_of_bad_pair_is_left_out_and_listed_by_its_line(toy_model, tmp_path):
    dice = random.Random(0)
    pairs = [(x.source, x.target()) for x in (Instruction.draw(dice) for _ in range(60))]
    pairs[4] = pairs[4][0], pairs[4][0]
    pairs[9] = pairs[9][0], FRENCH
    pairs[19] = pairs[19][0], " ".join([pairs[19][1]] * 6)
    pairs[29] = pairs[29][0], "Die Mieter haben das Treppenhaus jede Woche zu reinigen."
    done = run(toy_model, tmp_path, pairs)
    assert listed(done) == {
        "the same on both sides": ["train.en:5"],
        "in another language": ["train.en:10"],
        "with very unequal lengths": ["train.en:20"],
        "misaligned": ["train.en:30"],
    }
    assert done.store.summary(final(done, "finetune"))["pairs"] == 56
    assert FRENCH not in "".join(x.read_text() for x in done.output.rglob("*.json*"))


def test_a_model_that_cannot_translate_calls_nothing_misaligned(model_folder, tmp_path):
    pairs = list(adaptmt.read_pairs(SAMPLE / "tenancy", "en", "de"))
    assert listed(run(model_folder("marian"), tmp_path, pairs)) == {}


def test_nothing_but_copies_is_refused_with_the_cause(model_folder, tmp_path):
    pairs = [(source, source) for source, _ in adaptmt.read_pairs(SAMPLE / "tenancy", "en", "de")]
    with pytest.raises(AdaptmtError, match=r"train.en: .* 100 the same on both.*train.clean=false"):
        run(model_folder("t5"), tmp_path, pairs)


def test_a_short_stage_cleans_only_a_sample_that_it_cannot_exhaust(model_folder, tmp_path):
    (data := SAMPLE.copy(tmp_path / "data") / "recipes").joinpath("train.en").write_text(
        "".join(f"Bake for {n} minutes.\n" for n in range(8000))
    )
    (data / "train.de").write_text("".join(f"{n} Minuten backen.\n" for n in range(8000)))
    job = [f"model={model_folder('t5')}", f"data={data.parent}", "domains=[recipes]"]

    def sizes(*overrides):
        planned = in_process.plan(*job, "train.clean=true", "output=out", *overrides)
        stage = planned.runs[-1].systems[1].weights
        return len(stage.corpora[0].pairs), len(stage.cleanings[0].pairs)

    assert sizes("train.steps=2") == (1000, 1000)
    assert sizes("train.steps=5000") == sizes("train.steps=null") == (8000, 8000)
