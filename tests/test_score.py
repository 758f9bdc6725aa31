"""`adaptmt score`, against sacreBLEU's own command."""

import json
import re
import sys
from unicodedata import normalize

import pytest

import shell
from adaptmt import AdaptmtError
from tiny_models import PAIRS

TARGETS = [target for _, target in PAIRS]


@pytest.fixture
def files(tmp_path, monkeypatch):
    def cut(every):
        return [x[: -9 if number % every == 0 else None] for number, x in enumerate(TARGETS)]

    texts = {"ref": TARGETS, "ref2": [x[4:] for x in cut(3)], "vendor": cut(4), "ours": cut(5)}
    for name, lines in texts.items():
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def scored(*arguments):
    return [*map(json.loads, shell.command("score", *arguments, "--json").splitlines())]


@pytest.mark.parametrize(
    ("metric", "options"),
    [("bleu", ["bleu"]), ("chrf", ["chrf"]), ("chrf++", ["chrf", "-cw", "2"]), ("ter", ["ter"])],
)
def test_scores_and_p_values_are_sacrebleus(files, metric, options):
    # Its JSON fails with most metrics.
    command = ["ref", "ref2", "-i", "vendor", "ours", "--paired-bs", "-f", "text", "-w", "4"]
    printed = shell.call(sys.executable, "-m", "sacrebleu", *command, "-m", *options).stdout
    rows = scored("vendor", "ours", "--ref=ref", "--ref=ref2", "--metric", metric)
    assert [f"{row[metric]:.4f}" for row in rows] == re.findall(r"(\d+\.\d{4}) \(", printed)
    expected = float(re.search(r"\(p = ([\d.]+)", printed)[1])
    assert [row[f"{metric}_p_value"] for row in rows] == [None, pytest.approx(expected, abs=1e-4)]
    assert [row["system"] for row in rows] == ["vendor", "ours"] and "nrefs:2" in str(rows[0])


def test_a_file_saved_another_way_scores_the_same_and_the_table_has_signatures(files):
    (files / "saved").write_text(
        normalize("NFD", (files / "ours").read_text("utf-8")), "utf-16", newline="\r\n"
    )
    clean, saved = scored("ours", "saved", "--ref=ref")
    assert (saved["bleu"], saved["chrf"], saved["bleu_p_value"]) == (
        clean["bleu"],
        clean["chrf"],
        1,
    )
    printed = shell.command("score", "ours", "--ref=ref")
    assert f"{clean['bleu']:.1f}" in printed and clean["signature"] in printed


def test_what_would_score_wrongly_is_refused_with_its_cause(files):
    (files / "spaced").write_text("\n\n".join(TARGETS), "utf-8")
    (files / "short").write_text("\n".join(TARGETS[1:]), "utf-8")
    (files / "zh").write_text(
        "请在使用前摇匀药瓶并且在饭后用温水送服每天三次每次两片\n" * 3, "utf-8"
    )
    for arguments, cause in (
        (["spaced", "--ref=ref"], "differ in their empty lines"),
        (["short", "--ref=ref"], f"short has {len(TARGETS) - 1} lines.*segment is missing"),
        (["zh", "--ref=zh"], "Name its language with --tgt"),
        (["ours", "--ref=ref", "--metric=meteor"], "none of bleu"),
    ):
        with pytest.raises(AdaptmtError, match=cause):
            scored(*arguments)
    assert "tok:zh" in scored("zh", "--ref=zh", "--tgt=zh")[0]["signature"]
