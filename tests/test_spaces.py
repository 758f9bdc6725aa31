"""Space files, and what a sweep makes of them before any work."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptmt.errors import AdaptmtError
from adaptmt.runs.job_file import job_from, job_keys, load_job, write_job
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.space import Axis, Range, Space
from adaptmt.sweeps.space_file import load_space, sweep_keys
from shell import ROOT
from small_sample import SAMPLE

TWO = "domains=[recipes,football]"


@pytest.fixture
def design(model_folder, tmp_path):
    def make(space, *overrides, job="scd.yaml"):
        path = ROOT / "tune_spaces" / space if space.endswith(".yaml") else tmp_path / "space.yaml"
        if not space.endswith(".yaml"):
            path.write_text(space)
        model = model_folder("flan-t5")
        shared = [f"model={model}", f"reverse_model={model}", f"output={tmp_path}/out"]
        return Design(ROOT / "jobs" / job, path, [*shared, *overrides])

    return make


def settings_of(design):
    return [design.space.settings(point) for point in design.points()]


@pytest.mark.parametrize(
    ("space", "job", "method", "trials", "screened", "rungs"),
    [
        ("alpha_beta.yaml", "scd.yaml", "scd", 25, 0, 1),
        ("table_9.yaml", "scd.yaml", "scd", 6, 0, 0),
        ("order.yaml", "scd.yaml", "scd", 6, 0, 0),
        ("lambda_k.yaml", "iter_knn.yaml", "iter-knn", 1, 256, 0),
        ("alpha_beta_lambda_k.yaml", "scd.yaml", "parallel-knn", 20, 28, 1),
    ],
)
def test_each_shipped_space_fits_its_job(design, space, job, method, trials, screened, rungs):
    found = design(space, job=job)
    assert (found.method({}), found.trial_count) == (method, trials)
    assert (len(found.retrieval_grid), found.rungs) == (screened, rungs)


def test_table_9_moves_alpha_and_beta_together(design):
    found = design("table_9.yaml")
    jobs = [found.trial_job(point).scd for point in found.points()]
    assert [(x.alpha, x.beta) for x in jobs] == [(x, x) for x in (0.1, 0.3, 0.5, 0.7, 0.9, 1.0)]


def test_an_override_replaces_the_values_of_a_swept_key(design):
    found = design("alpha_beta.yaml", "scd.alpha=[2,1]", "scd.beta=0.25", "train.steps=7")
    assert settings_of(found) == [{"scd.alpha": 1}, {"scd.alpha": 2}]
    job = found.trial_job({})
    assert (job.scd.beta, job.train.steps) == (0.25, 7)
    assert design("table_9.yaml", "scd.beta=0").space.keys == ["scd.alpha"]
    assert design("alpha_beta.yaml", "scd.beta={min: 0, max: 2}").space.axes[1].values == Range(
        0, 2
    )
    assert len(design("order.yaml", "orders=4").points()) == 4


def test_sections_can_be_nested_and_a_range_of_a_whole_key_is_whole(design):
    found = design("train:\n  steps: {min: 2, max: 90}\n  dropout: {min: 0, max: 1e-1}\n")
    assert (found.search, len(found.points())) == ("random", 20)
    assert {type(each["train.steps"]) for each in settings_of(found)} == {int}
    assert len({each["train.dropout"] for each in settings_of(found)}) > 10


def test_methods_and_variants_are_swept_one_at_a_time(design, tmp_path):
    variant = "variants.slow={method: finetune, train.learning_rate: 1e-5}"
    found = design("methods: [scd, slow]\ntrain.steps: [2, 3]", variant, "eval.baseline=base")
    jobs = [found.trial_job(point) for point in found.points()]
    assert [(x.methods, x.train.learning_rate, x.train.steps) for x in jobs[1:3]] == [
        (["scd"], None, 3),
        (["finetune"], 1e-5, 2),
    ]
    entries = found.entries(found.points()[-1])
    write_job(tmp_path / "best.yaml", {k: x.value for k, x in entries.items()}, "a comment")
    assert load_job(tmp_path / "best.yaml") == job_from(entries, tmp_path)


def test_the_method_tuned_is_one_that_the_space_changes(design):
    assert design("scd.alpha: [1, 2]", "methods=[scd,l2,base]").method({}) == "scd"


@pytest.mark.parametrize(
    ("space", "overrides", "halved"),
    [
        ("scd.alpha: [1, 2]", [], True),
        ("scd.alpha: [1, 2]", ["scd.text=pool", "train.steps=9"], False),
        ("scd.alpha: [1, 2]", ["scd.text=pool"], True),  # checkpoints are chosen on dev
        ("scd.alpha: [1, 2]", ["eval.halve_dev=false"], False),
        ("methods: [finetune, ewc, l2]", [], True),
        ("knn.k: [4, 8]", ["methods=[parallel-knn]"], True),  # a gate is fitted on dev
        ("knn.lambda: [0.1, 0.2]", ["methods=[parallel-knn]"], False),
    ],
)
def test_dev_is_halved_where_a_trial_would_be_scored_on_what_it_learnt(
    design, space, overrides, halved
):
    found = design(space, *overrides)
    assert {found.trial_job(point).eval.halve_dev for point in found.points()} == {halved}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("scd.beta: [0, 1]\nscd.alhpa: [1, 2]", "line 2: unknown key 'scd.alhpa'. Did you mean"),
        ("\nscd.alpha: [1, -2, 3]", "line 2: alpha must not be negative"),
        ("scd.alpha: [1, x]", "line 1: scd.alpha cannot be 'x'"),
        ("scd.alpha: []", "line 1: scd.alpha has no values"),
        ("scd.alpha: {min: 2, max: 1}", "line 1: min must be below max"),
        ("scd.alpha: {min: 0, max: 1, log: true}", "min must be above 0"),
        ("scd.alpha: {min: 0}", "a range is written"),
        ("scd.alpha: {min: 0, max: .inf}", "a range is written"),
        ("scd.alpha: [1, 2]\nsweep:\n  search: best", "line 3: sweep.search cannot be 'best'"),
        ("scd.alpha: [1, 2]\nsweep.trails: 3", "Did you mean 'sweep.trials'"),
        ("scd.alpha: [1, 2]\nsweep.trials: 0", "line 2: trials must be above 0"),
        ("scd.alpha: [1, 2]\nsweep.domains: [law]", "names 'law', but the job scores"),
        ("scd.alpha: [1, 2]\nscd.alpha, scd.beta: [1, 2]", "line 2: scd.alpha is swept twice"),
        ("scd.alpha: 1", "nothing is left to sweep"),
        ("eval.splits: [[dev], [test]]", "line 1: eval.splits changes no system"),
        ("knn.lambda: [0.1, 0.2]", "would make no difference to base or finetune or scd"),
        ("orders: [[recipes, law], [law]]", "must name domains of"),
        (f"seed: {list(range(40))}\ntrain.steps: {list(range(1, 41))}", "the grid has 1,600"),
    ],
)
def test_a_bad_space_is_refused_with_its_place_and_cause(design, space, message, tmp_path):
    with pytest.raises(AdaptmtError, match=re.escape(message)):
        design(space, TWO)
    assert not (tmp_path / "out").exists()


def test_without_test_files_the_winner_is_scored_on_dev(design, tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "data", ignore=shutil.ignore_patterns("test.*"))
    found = design("alpha_beta.yaml", f"data={tmp_path}/data")
    assert job_from(found.entries({}), tmp_path).eval.splits == ("dev",)


def test_trials_share_one_copy_of_the_training_text(design):
    found = design("alpha_beta.yaml")
    first, last = (found.plan(x).runs[0].systems[2].weights for x in found.space.corners)
    assert first.name != last.name and first.corpora[0].pairs is last.corpora[0].pairs


def test_a_sweep_is_continued_unless_something_that_decides_a_trial_has_changed(design):
    def key(*overrides):
        return design("methods: [finetune, l2, tkd]", *overrides).new_record().key

    assert key() == key("resources.workers=1", "output=elsewhere") != key("l2.weight=5")


def test_a_key_that_changes_only_which_round_is_kept_can_be_swept(design):
    assert design("knn.patience: [1, 2]", job="iter_knn.yaml").trial_count == 2


def test_every_key_that_shapes_a_system_can_be_swept(tmp_path):
    for key in job_keys():
        if key.partition(".")[0] not in ("eval", "resources", "output", "orders"):
            (tmp_path / "space.yaml").write_text(f"{key}: [1, 2]")
            assert load_space(ROOT / "jobs/scd.yaml", tmp_path / "space.yaml", [])[1].keys == [key]


def test_every_key_of_a_sweep_is_documented():
    page = (ROOT / "docs/sweeps.md").read_text("utf-8")
    assert [key for key in sweep_keys() if f"`{key}`" not in page] == []


@given(st.floats(1e-6, 10), st.floats(1.01, 1e4), st.booleans(), st.integers(1, 30), st.integers())
def test_a_sample_is_distinct_in_range_and_repeatable(low, factor, log, count, seed):
    axes = Axis(("a",), Range(low, low * factor, log), ""), Axis(("b", "c"), ("x", "y"), "")
    space = Space(axes)
    points = space.sample(count, seed)
    found = [space.settings(point) for point in points]
    assert len(set(map(repr, found))) == len(found) <= count
    assert all(low <= each["a"] <= low * factor and each["b"] == each["c"] for each in found)
    assert space.sample(count + 3, seed)[: len(points)] == points
