from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptmt.data.text import Bitext, Corpus, Text
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import AdaptmtError
from adaptmt.methods.registry import METHODS
from adaptmt.methods.scd import ScdSettings, ScdStage, TeacherPass
from adaptmt.methods.shared.sharding import shards
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.system import Pretrained, System
from adaptmt.methods.shared.translation import TeacherExamples, Translation
from adaptmt.models.source import ModelSource
from adaptmt.runs.job import Job
from adaptmt.runs.plan import plan_job
from adaptmt.training.settings import TrainSettings
from small_sample import SAMPLE

DOMAINS = ["football", "recipes"]


@pytest.fixture
def plan(model_folder):
    def plan(*methods, **keys):
        model = str(model_folder("flan-t5"))
        job = {"model": model, "src": "en", "tgt": "de", "output": "out", "methods": methods}
        job |= {"data": SAMPLE}
        keys["scd"] = {"beta": 0.5} | keys.get("scd", {})
        return plan_job(Job.model_validate(job | keys))

    return plan


def of_kind(plan, kind):
    return [step for step in plan.steps if step.kind == kind]


def names(plan, kind=None):
    return {step.name for step in plan.steps if kind in (None, step.kind)}


def test_all_orders_of_five_domains_are_325_stages(plan, tmp_path):
    for name in "abcde":
        (tmp_path / name).mkdir()
        for file in ("train.en", "train.de", "dev.en", "test.en", "test.de"):
            (tmp_path / name / file).write_text(f"{name} {file}\n")
    planned = plan("scd", data=tmp_path, orders="all")
    assert (len(planned.runs), len(of_kind(planned, "stage"))) == (120, 325)
    assert len({run.order for run in plan("scd", data=tmp_path, orders=7).runs}) == 7


def test_methods_share_first_stages_and_scd_without_its_terms_is_finetuning(plan):
    finetune, scd = names(plan("finetune"), "stage"), names(plan("scd"), "stage")
    assert (len(finetune), len(scd), len(finetune & scd)) == (3, 5, 1)
    assert len(names(plan("scd", scd={"beta": 0}), "stage")) == 3
    assert names(plan("scd", scd={"alpha": 0, "beta": 0})) == names(plan("finetune"))
    for method in ("single", "l2", "ewc", "tkd", "lfr"):
        assert len(finetune & names(plan(method), "stage")) == 1
    assert names(plan("single"), "stage") < names(plan("scd", orders="all"), "stage")


def test_joint_is_one_stage_as_long_as_all_stages_whatever_the_order(plan):
    (stage,) = of_kind(plan("joint", orders="all", train={"steps": 7}), "stage")
    assert (stage.train.steps, len(stage.corpora), stage.temperature) == (21, 3, 5.0)
    other = plan("joint", domains=["tenancy", "recipes", "football"], train={"steps": 7})
    assert names(other, "stage") == {stage.name}


def test_ablations_change_the_teacher_caches(plan):
    def cache(**scd):
        planned = plan("scd", domains=["recipes", "football"], general=SAMPLE / "tenancy", scd=scd)
        return planned.runs[0].systems[2].weights.caches[-1][0]

    def lines(**scd):
        return set(cache(**scd).taught.text.lines)

    def file(name):
        return set((SAMPLE / name).read_text("utf-8").splitlines())

    assert lines(sentences=3) < lines(sentences=10) < lines() == file("recipes/dev.en")
    assert (len(lines(sentences=3)), len(lines(text="general"))) == (3, 15)
    assert lines(text="general") < file("tenancy/train.en")
    assert lines(text="pool") == file("recipes/train.en")
    assert cache(negatives="batch").new_domain is None and cache().new_domain is not None


def test_scd_plus_keeps_each_buffer_from_the_stage_that_learnt_it(plan):
    planned = plan("scd-plus", domains=["recipes", "football"], general=SAMPLE / "tenancy")
    (run,) = planned.runs
    first, second = (system.weights for system in run.systems.values())
    general, recipes, football = run.buffers[2].values()
    assert (first.buffers, second.buffers) == (((general,),), ((general,), (recipes,)))
    teachers = [each.taught.system.weights for each in (general, recipes, football)]
    assert teachers == [first.parent, first, second]
    assert football in planned.steps


def test_scd_learns_old_domains_from_dev_sources_and_the_right_teachers(plan):
    planned = plan("scd", domains=["recipes", "tenancy", "football"])
    _, second, third = (system.weights for system in planned.runs[0].systems.values())
    (alone,) = plan("finetune", domains=["football"]).runs[0].systems.values()
    assert third.parent is second
    for (cache,), old in zip(third.caches, ["recipes", "tenancy"], strict=True):
        expected = (SAMPLE / old / "dev.en").read_text(encoding="utf-8").splitlines()
        assert list(cache.taught.text.lines) == expected
        assert cache.taught.system.weights is second
        assert cache.new_domain.weights.name == alone.weights.name


def test_names_ignore_what_cannot_change_a_result(plan, model_folder, tmp_path):
    data = SAMPLE.copy(tmp_path / "data")
    for path in data.glob("*/*.de"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    elsewhere = {
        "data": data,
        "model": str(model_folder("flan-t5").copy(tmp_path / "model")),
        "output": "other",
        "resources": {"workers": 2},
        "train": {"checkpoint_minutes": 1},
    }
    assert names(plan("scd", "iter-knn", **elsewhere)) == names(plan("scd", "iter-knn"))
    assert names(plan("scd", domains=["football", "recipes"])) < names(plan("scd"))
    assert names(plan("bt-knn")) < names(plan("iter-knn", knn={"rounds": 2}))


def test_names_follow_what_can(plan, tmp_path):
    data = SAMPLE.copy(tmp_path / "data")
    (data / "tenancy" / "train.de").write_text("Anders.\n" * 70)
    original = names(plan("finetune"), "stage")
    assert len(original & names(plan("finetune", data=data), "stage")) == 2
    assert not original & names(plan("finetune", seed=1), "stage")
    assert not original & names(plan("finetune", train={"steps": 9}), "stage")


def test_another_lambda_rebuilds_no_keys_and_no_index(plan):
    first, second = (plan("bt-knn", knn={"lambda": value}) for value in (0.2, 0.4))
    assert names(first, "index") == names(second, "index")
    assert not names(first, "datastore") & names(second, "datastore")


def test_rounds_alternate_directions_over_unaligned_halves_and_accumulate(plan):
    planned = plan("iter-knn", domains=["recipes"], knn={"rounds": 3})
    keys = of_kind(planned, "keys")
    assert [step.system.tgt for step in keys] == ["de", "en", "de", "en", "de"]
    assert keys[0].sources.datastore is None
    for number, step in enumerate(keys[1:]):
        assert list(step.sources.datastore.index.keys) == keys[number % 2 : number + 1 : 2]
    english, german = (
        (SAMPLE / "recipes" / f"train.{language}").read_text(encoding="utf-8").splitlines()
        for language in ("en", "de")
    )
    used = [*map(german.index, keys[0].targets.lines), *map(english.index, keys[1].targets.lines)]
    assert sorted(used) == list(range(70))


def test_only_final_scores_depend_on_test_sets(plan, tmp_path):
    data = SAMPLE.copy(tmp_path / "data")
    for path in data.glob("*/test.*"):
        path.write_text(f"{path}\n")
    everything = partial(plan, *METHODS, general=SAMPLE / "tenancy")
    changed, known = everything(data=data, domains=DOMAINS), names(everything(domains=DOMAINS))
    kinds = Counter(step.kind for step in changed.steps if step.name not in known)
    assert set(kinds) == {"translation", "score"}


def test_stored_steps_keep_their_names():
    """A change here orphans users' finished steps: raise the kind's version on purpose instead."""
    base = System(Pretrained("revision", ModelSource("anywhere")), "en", "de", DecodeSettings())
    translation = Translation(base, Text(("Hello.",)))
    corpora = (Corpus("en", "de", Bitext.of([("Hello.", "Hallo.")])),)
    fields = {"parent": base.weights, "corpora": corpora, "temperature": 1.0, "seed": 0}
    fields["train"], caches = (
        TrainSettings(),
        ((TeacherPass(TeacherExamples(base, translation.text), base, "mean"),),),
    )
    steps = translation, Stage(**fields), ScdStage(**fields, caches=caches, settings=ScdSettings())
    assert [each.name for each in steps] == [
        "translation-25bc8620d0de321dd306",
        "stage-finetune-5476753ec214a5504e90",
        "stage-scd-14a9c986c39ac87faf08",
    ]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_says_that_it_learns_from_dev_if_other_dev_text_changes_its_systems(
    method, plan, tmp_path
):
    data = SAMPLE.copy(tmp_path / "data")
    for path in data.glob("*/dev.*"):
        path.write_text("".join(f"{line} x\n" for line in path.read_text().splitlines()))
    keys = {"domains": DOMAINS, "general": SAMPLE / "tenancy", "eval": {"keep_out": "nothing"}}
    usual, changed = plan(method, **keys), plan(method, data=data, **keys)
    assert usual.runs[0].job.learns_from_dev == (names(usual) != names(changed))
    trained = "finetune" if method in ("single", "merge") else method
    assert not any(name.startswith("stage-") for name in names(usual)) or any(
        name.startswith(f"stage-{trained}-") for name in names(usual)
    )


def test_a_one_way_model_is_asked_for_its_reverse(plan, model_folder):
    with pytest.raises(AdaptmtError, match=r"needs a `reverse_model`.*cannot translate de to en"):
        plan("iter-knn", model=str(model_folder("t5")))


def test_an_order_of_unknown_domains_is_refused(plan):
    with pytest.raises(AdaptmtError, match=r"order \[recipes, law\] must name domains"):
        plan("scd", orders=[["recipes", "law"]])


@given(st.lists(st.integers(0, 300), min_size=1), st.integers(1, 60))
def test_shards_hold_every_line_once(lengths, repeats):
    lines = ["x" * length for length in lengths] * repeats
    assert sorted(i for shard in shards(lines) for i in shard) == list(range(len(lines)))
