"""Transfer, retention, seeds and significance."""

import json
import statistics
import sys

import pytest

import in_process
import shell
from adaptmt.cli import tables
from adaptmt.errors import AdaptmtError
from adaptmt.evaluation.bootstrap import Bootstrap, p_value
from adaptmt.evaluation.transfer import Progress, retention
from small_sample import SAMPLE
from tiny_models import TARGETS

SCORES = {
    1: {"a": 30.0, "b": 11.0, "c": 21.0},
    2: {"a": 33.0, "b": 20.0, "c": 17.0},
    3: {"a": 27.0, "b": 19.0, "c": 25.0},
}


def test_the_measures_by_hand():
    progress = Progress(SCORES, {"a": 1, "b": 2, "c": 3})
    assert progress.backward_transfer() == (-3 - 1) / 2
    assert progress.forgetting() == (6 + 1) / 2
    assert progress.forward_transfer({"a": 0, "b": 10, "c": 20}) == (1 - 3) / 2
    assert retention(36.48, 31.64, 42.22) == pytest.approx(0.457, abs=1e-3)


def test_a_measure_without_its_scores_is_left_out():
    last = Progress({3: SCORES[3]}, {"a": 1, "b": 2, "c": 3})
    assert last.backward_transfer() is last.forgetting() is last.forward_transfer(SCORES[1]) is None
    assert Progress(SCORES, {"a": 1, "b": 2}).forward_transfer({}) is None
    assert retention(30, 31, 30.5) is None


def test_p_values_are_those_of_sacrebleus_command_but_for_equal_systems(tmp_path):
    def cut(every):
        return [x[: -9 if i % every == 0 else None] for i, x in enumerate(TARGETS)]

    files = {"references": TARGETS, "baseline": cut(4), "ours": cut(5)}
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    command = ["references", "-i", "baseline", "ours", "--paired-bs", "-f", "json"]
    printed = shell.call(sys.executable, "-m", "sacrebleu", *command, cwd=tmp_path).stdout
    expected = json.loads(printed)[1]["BLEU"]["p_value"]
    ours, theirs = map(Bootstrap(TARGETS, "13a").resampled, (cut(5), cut(4)))
    assert 0.01 < p_value(ours, theirs) == expected < 0.9
    assert p_value(theirs, theirs) == 1


@pytest.fixture(scope="module")
def settings(model_folder, tmp_path_factory):
    return [
        f"model={model_folder('t5')}",
        f"output={tmp_path_factory.mktemp('summary')}",
        f"general={SAMPLE / 'tenancy'}",
        "methods=[base,single,joint,finetune]",
        "orders=all",
        "seeds=[0,1]",
    ]


@pytest.fixture(scope="module")
def done(settings):
    """Its scores are replaced, because a tiny model's are all near 0."""
    found = in_process.run(*settings)
    for number, step in enumerate(each for each in found.plan.steps if each.kind == "score"):
        path = found.store.location(step).path / "manifest.json"
        manifest = json.loads(path.read_text())
        manifest["summary"]["bleu"] = number * 7 % 11 + 20 * ("joint" in step.label)
        path.write_text(json.dumps(manifest))
    return in_process.run(*settings)


def test_the_summary_follows_from_the_rows(done):
    order = ["recipes", "football"]

    def bleu(method, seed, stage, domain):
        (found,) = (
            row["bleu"]
            for row in done.rows
            if (row["method"], row["seed"], row["stage"], row["domain"])
            == (method, seed, stage, domain)
            and (method != "finetune" or row["order"] == order)
        )
        return found

    def mean(*key):
        return statistics.fmean(bleu(*key, domain) for domain in order)

    def expected(seed):
        base, lost = (
            mean("base", seed, 0),
            bleu("finetune", seed, 1, "recipes") - bleu("finetune", seed, 2, "recipes"),
        )
        return {
            "bleu": mean("finetune", seed, 2),
            "retention": (mean("finetune", seed, 2) - base) / (mean("joint", seed, 2) - base),
            "backward_transfer": -lost,
            "forgetting": lost,
            "forward_transfer": bleu("finetune", seed, 1, "football")
            - bleu("base", seed, 0, "football"),
        }

    ours = {
        row["measure"]: row
        for row in done.summary
        if (row["method"], row["order"], row["domain"]) == ("finetune", order, None)
    }
    for measure in expected(0):
        values = [expected(seed)[measure] for seed in (0, 1)]
        assert ours[measure]["values"] == pytest.approx(values)
        assert ours[measure]["mean"] == pytest.approx(statistics.fmean(values))
        assert ours[measure]["spread"] == pytest.approx(statistics.stdev(values))


def test_each_method_is_tested_against_the_baseline_of_its_own_order_and_seed(settings, tmp_path):
    changes = ["methods=[finetune,l2]", "l2.weight=9", "decode.max_length_ratio=1"]
    done = in_process.run(*settings, *changes, f"output={tmp_path}")

    def resampled(row):
        references, hypotheses = (
            (tmp_path / row[name]).read_text("utf-8").splitlines()
            for name in ("references", "hypotheses")
        )
        return Bootstrap(references, "13a").resampled(hypotheses)

    def mean(method, seed, order, domains):
        rows = (
            x for x in done.rows if (x["method"], x["seed"], x["order"]) == (method, seed, order)
        )
        return sum(resampled(x) for x in rows if x["kept"] and x["domain"] in domains)

    tested = [row for row in done.summary if row["baseline"]]
    assert [row["domain"] for row in tested] == ["football", "recipes", "tenancy", None] * 2
    assert len({row["p_value"] for row in tested}) > 2
    for row in tested:
        place = row["order"], [row["domain"]] if row["domain"] else row["order"]
        by_seed = [p_value(mean("l2", x, *place), mean("finetune", x, *place)) for x in (0, 1)]
        assert row["p_value"] == max(by_seed)
    with pytest.raises(AdaptmtError, match=r"eval\.baseline is lfr, but the job runs only base"):
        in_process.plan(*settings, "eval.baseline=lfr")


def test_the_tables_show_spreads_and_keep_general_text_out_of_the_mean(done, capsys):
    tables.print_stages(done.plan, done.rows)
    tables.print_summary(done.summary)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    football, recipes, general = (row["bleu"] for row in done.rows[:3])
    cells = (football, recipes, (football + recipes) / 2, general)
    assert "method after football recipes mean tenancy" in lines
    assert "base " + " ".join(f"{each:.1f} ±0.0" for each in cells) in lines
    assert any(line.startswith("joint football > recipes") and "100% ±0%" in line for line in lines)
