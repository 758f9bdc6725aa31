from pathlib import Path

import pytest

from adaptmt.errors import AdaptmtError
from adaptmt.runs.job_file import job_keys, load_job
from adaptmt.storage.location import Location

ROOT = Path(__file__).parents[1]

MINIMAL = "model: m\nsrc: en\ntgt: de\nmethods: [scd]\noutput: out\n"


@pytest.fixture
def load(tmp_path):
    def load(*overrides, text=MINIMAL, encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return load_job(tmp_path / "job.yaml", overrides)

    return load


def test_overrides_replace_single_keys(load):
    job = load(
        "domains=[it,law,2024]",
        "train.learning_rate=5e-5",
        "knn.lambda=0.4",
        "orders=[[law,it]]",
        "tgt=no",
        "output=007",
        text=MINIMAL + "train:\n  steps: 7\nscd:\n  # alpha: 1\n",
    )
    assert job.domains == ["it", "law", "2024"]
    assert (job.train.steps, job.train.learning_rate, job.knn.lambda_) == (7, 5e-5, 0.4)
    assert (job.orders, job.tgt, job.output) == ([["law", "it"]], "no", Location(Path("007")))


def test_a_variant_is_the_job_with_one_method_and_its_own_settings(load):
    text = MINIMAL + "variants:\n  a0.1:\n    method: scd\n    scd: {alpha: 0.1}\n"
    job = load("scd.beta=0.2", "seeds=[3,4]", "variants.b={method: l2}", text=text)
    assert [
        (name, x.method.name, x.seed, x.scd.alpha, x.scd.beta) for name, x in job.by_method()
    ] == [
        (name, method, seed, alpha, 0.2)
        for name, method, alpha in [("scd", "scd", 0.5), ("a0.1", "scd", 0.1), ("b", "l2", 0.5)]
        for seed in (3, 4)
    ]
    assert load("variants={}", text=text) == load()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_file_saved_on_windows_is_the_same_job(load, encoding):
    assert load(text=MINIMAL.replace("\n", "\r\n"), encoding=encoding) == load()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stpes=3", "train.stpes=3: unknown key 'train.stpes'. Did you mean 'train.steps'"),
        ("alpha=1", "Did you mean .*'scd.alpha'"),
        ("domain=[it]", "Did you mean 'domains'"),
        ("train={steps: 5, epochs: 2}", "epochs and steps each set a stage's length"),
        ("train.steps=0", "train.steps=0: steps must be above 0"),
        ("train.steps=many", "train.steps cannot be 'many'"),
        ("scd.alpha=.nan", "scd.alpha cannot be nan"),
        ("scd.beta=-1", "scd.beta=-1: beta must not be negative"),
        ("knn.lambda=1.5", "knn.lambda=1.5: lambda must be from 0"),
        ("methods=[scd,kd]", "no method 'kd'.* finetune,"),
        ("domains=law", r"should be a list, such as domains=\[law\]"),
        ("domains=[it,it]", "none twice"),
        ("orders=[it,law]", "should be lists such as"),
        ("domains=[it", "not valid YAML"),
        ("seed", "is not KEY=VALUE"),
        ("languages.greek=[el-en]", r"should be directions, such as \[el>en"),
        ("languages.greek=[el>el]", "should be directions"),
        ("variants.a={scd.beta: 0}", "a variant is a method with its settings"),
        ("variants.a={method: kd}", "no method 'kd'"),
        ("variants.a={method: scd, scd.bta: 0}", "Did you mean 'scd.beta'"),
        ("variants.a={method: scd, eval.limit: 1}", "eval.limit holds for the whole job"),
        ("variants.l2={method: scd}", "'l2' is a method"),
        ("variants=3", "variants cannot be 3"),
        ("lfr.dropout=0", "lfr.dropout=0: dropout must be above 0"),
    ],
)
def test_a_bad_override_says_what_is_wrong(load, override, message):
    with pytest.raises(AdaptmtError, match=message):
        load(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "train:\n  step: 3\n", r"job\.yaml, line 7: unknown key 'train\.step'"),
        (MINIMAL + "seed: x\n", r"job\.yaml, line 6: seed cannot be 'x'"),
        (MINIMAL + "src: fr\n", r"job\.yaml, line 6: not valid YAML: found duplicate key"),
        (MINIMAL.replace("src: en\n", ""), "the key 'src' is required"),
        ("", "holds `key: value` lines"),
    ],
)
def test_a_bad_job_file_names_the_line(load, text, message):
    with pytest.raises(AdaptmtError, match=message):
        load(text=text)


@pytest.mark.parametrize("name", ["scd", "scd_plus", "iter_knn", "demo"])
def test_the_shipped_jobs_load(name):
    assert load_job(ROOT / "jobs" / f"{name}.yaml").output.path == Path("runs", name)


def test_a_variant_may_be_named_like_the_end_of_a_range(load):
    assert list(load("variants={max: {method: scd, scd.alpha: 1}}").variants) == ["max"]


def test_every_key_is_documented():
    manual = (ROOT / "docs" / "jobs.md").read_text(encoding="utf-8")
    assert [key for key in job_keys() if f"`{key}`" not in manual] == []


def test_an_override_of_a_stages_length_replaces_the_files():
    overrides = ["train.steps=5", "variants.long={method: scd, train.epochs: 9}"]
    job = load_job(ROOT / "jobs/demo.yaml", overrides)
    lengths = [(each.train.steps, each.train.epochs) for each in (job, job.variants["long"])]
    assert lengths == [(5, None), (None, 9)]
