"""The command that writes the tables of docs/results.md."""

import random
import re
from collections import defaultdict
from statistics import fmean

import pytest
import sacrebleu

import results
import shell
from adaptmt.storage.files import write_lines
from tables import table
from toy_language import Instruction
from workspace import FIVE_DOMAINS, Workspace

QUICK = {
    "train": {"steps": 1, "batch_tokens": 100, "batches_per_step": 1, "clean": False},
    "train.allow_worse": True,
    "decode": {"beam": 1, "precision": "fp32"},
    "scd_plus.sentences": 4,
    "eval.keep_out": "nothing",
}


@pytest.fixture
def data(tmp_path):
    dice = random.Random(0)
    for name in (*(f"domains/{each}" for each in FIVE_DOMAINS), "general", "koran-full"):
        for split, count in {"train": 30, "dev": 6, "test": 6}.items():
            drawn = [Instruction.draw(dice) for _ in range(count)]
            write_lines(tmp_path / f"data/{name}/{split}.en", (each.source for each in drawn))
            write_lines(tmp_path / f"data/{name}/{split}.de", (each.target() for each in drawn))
    return tmp_path / "data"


def test_the_page_has_one_place_for_each_experiment():
    named = re.findall(r"(?m)^<!-- (.*) -->$", results.PAGE.read_text("utf-8"))
    assert sorted(named) == sorted(results.EXPERIMENTS)


def test_a_table_replaces_only_its_own_and_is_made_once(tmp_path, monkeypatch):
    (page := tmp_path / "page.md").write_text("<!-- a -->\n| old |\n\nText.\n<!-- b -->\n| b |\n")
    made = iter([table(["x"], [[1.25]])])
    monkeypatch.setitem(results.EXPERIMENTS, "a", lambda _: next(made))
    for _ in range(2):
        results.write_table("a", Workspace(tmp_path, tmp_path / "out", 1), page)
    assert page.read_text() == "<!-- a -->\n| x |\n| --: |\n| 1.2 |\n\nText.\n<!-- b -->\n| b |\n"


def test_a_sample_keeps_its_pairs_aligned_and_holds_the_smaller_ones(data, tmp_path):
    def pairs(folder):
        sides = ((folder / f"law/train.{x}").read_text("utf-8").splitlines() for x in ("en", "de"))
        return list(zip(*sides, strict=True))

    small, large = (pairs(Workspace(data, tmp_path, 1).sample(x)) for x in (5, 20))
    assert small == large[:5] and len(large) == 20 and set(large) < set(pairs(data / "domains"))


@pytest.fixture
def at(data, toy_model, model_folder, tmp_path, without_ray, unchecked):
    models = toy_model, model_folder("flan-t5"), model_folder("llama")
    return Workspace(data, tmp_path / "out", 2, *map(str, models), QUICK)


def sacrebleu_scores(at):
    """The mean over seeds for each method and domain of the last job."""
    output, found = next(at.output.glob("*/results.jsonl")).parent, defaultdict(list)
    for row in (each for each in shell.results_of(output) if each["kept"]):
        files = (output / row[x] for x in ("hypotheses", "references"))
        ours, theirs = (each.read_text("utf-8").splitlines() for each in files)
        found[row["method"], row["domain"]].append(sacrebleu.corpus_bleu(ours, [theirs]).score)
    return {key: f"{fmean(each):.1f}" for key, each in found.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "domain"),
    [
        *(("five-domains", "medical"), ("contrastive-term", "it"), ("many-pairs", "koran")),
        *(("lora", "medical"), ("decoder-only", "medical")),
        *(("monolingual-halves", "medical"), ("no-parallel-text", "medical")),
    ],
)
def test_a_table_of_methods_has_sacrebleus_scores(name, domain, at):
    _, *rows = results.EXPERIMENTS[name](at).texts
    expected = {x: bleu for (x, y), bleu in sacrebleu_scores(at).items() if y == domain}
    assert {method: cell.removesuffix(" †") for method, cell, *_ in rows} == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "domain", "row", "column"),
    [
        ("datastores", "law", 2, 3),
        ("small-datastores", "law", 5, 3),
        ("large-datastore", "koran-full", 1, -1),
    ],
)
def test_a_table_of_datastores_has_sacrebleus_scores(name, domain, row, column, at):
    cell = results.EXPERIMENTS[name](at).texts[row][column]
    assert cell.removesuffix(" †") == sacrebleu_scores(at)["parallel-knn", domain]


@pytest.mark.slow
def test_a_student_that_equals_its_teacher_feels_only_the_contrastive_term(at):
    *_, at_first, _, _ = results.EXPERIMENTS["contrastive-gradients"](at).rows
    _, *spaces, distillation = at_first
    assert distillation.value < 1e-3 < min(each.value for each in spaces)


@pytest.mark.slow
def test_edited_numbers_are_judged(at):
    for _, edits, right, spoilt, *_ in results.EXPERIMENTS["near-matches"](at).rows:
        assert edits.value >= right.value > spoilt.value


@pytest.mark.slow
def test_the_two_sweeps_decode_as_many_settings_as_they_say(data, toy_model, tmp_path):
    at = Workspace(data, tmp_path / "out", 1, str(toy_model), overrides=QUICK)
    _, *rows = results.EXPERIMENTS["lambda-sweep"](at).texts
    assert [each[1:3] for each in rows] == [["256", "8"], ["27", "27"]]
