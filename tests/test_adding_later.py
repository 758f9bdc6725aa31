"""Adding a domain when the old domains' training files and references are gone."""

import shutil

import pytest
import torch

import in_process
from adaptmt.errors import AdaptmtError
from adaptmt.training.buffer import DistillationBuffer
from in_process import final, weights_of
from small_sample import SAMPLE

OLD = ["recipes", "tenancy"]


@pytest.fixture(scope="module")
def settings(model_folder):
    return [f"model={model_folder('t5')}", "methods=[finetune,scd,scd-plus]"]


@pytest.fixture(scope="module")
def first(settings, tmp_path_factory):
    output = tmp_path_factory.mktemp("first")
    return in_process.run(*settings, "domains=[recipes,tenancy]", f"output={output}")


@pytest.fixture(scope="module")
def at_once(settings, first, tmp_path_factory):
    output = first.output.copy(tmp_path_factory.mktemp("at-once") / "output")
    return in_process.run(*settings, "domains=[recipes,tenancy,football]", f"output={output}")


@pytest.fixture
def later(settings, tmp_path):
    """Of the old domains, only the dev sources are left."""
    data = SAMPLE.copy(tmp_path / "data")
    for name in OLD:
        for path in (data / name).iterdir():
            if path.name != "dev.en":
                path.unlink()
    return [*settings, f"data={data}", f"output={tmp_path / 'later'}"]


def assert_same_model(one, other, method):
    weights = (weights_of(each, method) for each in (one, other))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_third_domain_added_later_gives_the_model_of_one_job(first, at_once, later):
    done = in_process.run(*later, f"continues={first.output}")
    for method in ("finetune", "scd", "scd-plus"):
        assert_same_model(done, at_once, method)
    assert {(*row["order"], row["stage"], row["domain"]) for row in done.rows} == {
        (*OLD, "football", stage, "football") for stage in (2, 3)
    }


def test_so_does_a_model_folder_that_has_left_its_run(first, at_once, later, tmp_path):
    shipped = shutil.copytree(final(first, "scd").source(first.store).name, tmp_path / "shipped")
    for name in OLD:
        (tmp_path / "data" / name / "dev.en").rename(tmp_path / "data" / name / "unlabelled.en")
    done = in_process.run(*later, f"continues={shipped}", "known=[recipes,tenancy]")
    assert_same_model(done, at_once, "scd")
    teachers = {each.taught.system.weights for (each,) in final(done, "scd-plus").buffers}
    assert teachers == {final(done, "scd-plus").parent}


def test_scd_plus_needs_only_the_run_before_and_no_old_folder(settings, at_once, later, tmp_path):
    previous, plus = [], [*later, "methods=[scd-plus]"]
    data, names = tmp_path / "one-at-a-time", [*OLD, "football"]
    for number, name in enumerate(names, 1):
        previous.append(f"domains=[{','.join(names[:number])}]")
        shutil.copytree(SAMPLE / name, data / name)
        done = in_process.run(*plus, *previous, f"data={data}", f"output={tmp_path / name}")
        shutil.rmtree(data / name)
        if name == "tenancy":
            shutil.rmtree(tmp_path / "recipes")
        previous = [f"continues={done.output}"]
    assert_same_model(done, at_once, "scd-plus")


def test_directions_and_general_text_carry_over_unasked(model_folder, tmp_path):
    common = [f"model={model_folder('mbart')}", "methods=[scd-plus]", "train.steps=1"]
    first = ["domains=[recipes]", "languages.recipes=[de>en]", f"general={SAMPLE / 'tenancy'}"]
    in_process.run(*common, *first, f"output={tmp_path}")
    (run,) = in_process.plan(*common, "domains=[football]", f"continues={tmp_path}").runs
    carried = [(name, each.original.src) for name, each in run.buffers[1].items()]
    assert carried == [("tenancy", "en"), ("recipes", "de")]
    assert run.languages == {"recipes": ["de>en"], "football": ["en>de"]}


def test_old_domains_that_still_have_references_are_scored(settings, first, tmp_path):
    done = in_process.run(
        *settings, "methods=[scd]", f"continues={first.output}", f"output={tmp_path}"
    )
    bleu = {(row["stage"], row["domain"]): row["bleu"] for row in done.rows}
    (transfer,) = (row["mean"] for row in done.summary if row["measure"] == "backward_transfer")
    assert transfer == pytest.approx(sum(bleu[3, name] - bleu[2, name] for name in OLD) / 2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], r"recipes/train\.en: no such file.*set `continues`"),
        (["continues={run}", "output={run}"], "choose another `output`"),
        (["continues={run}/steps"], "is no model, and holds no finished job"),
        (["continues={model}"], "List the domains it has learnt in `known`"),
        (["continues={run}", "known=[tenancy]"], r"such as \[recipes,tenancy\]"),
        (["continues={run}", "domains=[recipes]"], "no domain is left to learn"),
        (["continues={run}", "methods=[tkd]"], "has no model of tkd"),
        (["continues={run}", "methods=[joint]"], r"recipes/train\.en: No such file"),
        (["known=[recipes,tenancy]", "methods=[ewc]"], r"recipes/dev\.de: No such file"),
        (["known=[recipes,tenancy,law]", "methods=[finetune]"], "has no domain 'law'"),
    ],
)
def test_what_cannot_be_continued_says_why(first, later, overrides, message):
    places = {"run": first.output, "model": final(first, "scd").source(first.store).name}
    with pytest.raises(AdaptmtError, match=message):
        in_process.plan(*later, *(each.format(**places) for each in overrides))


def test_new_pairs_of_a_known_domain_are_learnt_and_the_others_kept(
    settings, tmp_path, unchecked, t5
):
    data = SAMPLE.copy(tmp_path / "data")
    job = [*settings, f"data={data}", "domains=[recipes,tenancy]", "scd_plus.sentences=200"]
    first = in_process.run(*job, f"output={tmp_path / 'january'}")
    later = [*job, f"continues={first.output}", f"output={tmp_path / 'february'}"]
    with pytest.raises(AdaptmtError, match="none has new training pairs"):
        in_process.run(*later)

    for language in ("en", "de"):
        lines = (data / "football" / f"train.{language}").read_bytes().splitlines(True)
        (data / "recipes" / f"train.{language}").write_bytes(b"".join(lines[:10]))
    between = in_process.run(*later, "domains=[football]", f"output={tmp_path / 'between'}")
    assert in_process.plan(*later, f"continues={between.output}").domains.new == ["recipes"]
    done = in_process.run(*later)
    assert {(*row["order"], row["stage"], row["domain"]) for row in done.rows} == {
        (*OLD, "recipes", stage, domain) for stage in (2, 3) for domain in OLD
    }
    assert len(final(done, "finetune").corpora[0].pairs) == 10
    assert [x.label for (x,) in final(done, "scd").caches] == ["teacher after tenancy: tenancy"]
    assert [x.label for (x,) in final(done, "scd-plus").buffers] == ["buffer of tenancy"]
    before, after = (
        DistillationBuffer.load([each.file(done.store)], t5.tokenizer).examples
        for each in (buffers["recipes"] for buffers in done.plan.runs[-1].buffers.values())
    )
    assert len(after) > len(before) > 0 and all(each in after for each in before)

    third = [*job, "domains=[football]", f"continues={done.output}", f"output={tmp_path / 'march'}"]
    stage = final(in_process.run(*third, "methods=[scd-plus]"), "scd-plus")
    assert sorted(x.label for (x,) in stage.buffers) == [f"buffer of {name}" for name in OLD]
