"""The command that writes the tables of docs/results.md."""

import random
import re
from statistics import fmean

import pytest
import sacrebleu

import results
import shell
from adaptmt.storage.files import write_lines
from continual import FIVE_DOMAINS
from tables import table
from toy_language import Instruction
from workspace import Workspace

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
    for name in (*(f"domains/{each}" for each in FIVE_DOMAINS), "general"):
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


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("name", ["five-domains", "contrastive-term", "many-pairs"])
def test_a_table_has_sacrebleus_scores(name, data, toy_model, tmp_path):
    at = Workspace(data, tmp_path / "out", 2, str(toy_model), QUICK)
    head, *rows = results.EXPERIMENTS[name](at).texts
    output = next(at.output.glob("*-pairs"))

    def bleu(row):
        files = (output / row[x] for x in ("hypotheses", "references"))
        ours, theirs = (each.read_text("utf-8").splitlines() for each in files)
        return sacrebleu.corpus_bleu(ours, [theirs]).score

    scores = [x for x in shell.results_of(output) if head[1].startswith(x["domain"]) and x["kept"]]
    assert len(rows) == len({each["method"] for each in scores})
    for method, cell, *_ in rows:
        expected = fmean(bleu(each) for each in scores if each["method"] == method)
        assert expected > 10 and cell.removesuffix(" †") == f"{expected:.1f}"
