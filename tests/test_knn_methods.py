"""The kNN methods as whole jobs, in this process."""

import shutil
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import in_process
import stores
from adaptmt.cli import build
from adaptmt.data.domain import Domain
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError
from adaptmt.methods.shared.knn_settings import KnnSettings
from adaptmt.methods.shared.rounds import Rounds
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore
from adaptmt.runs.job import Resources
from adaptmt.workflow.artifacts import ArtifactStore
from small_sample import SAMPLE
from stores import pairs_in

pytestmark = pytest.mark.usefixtures("unchecked")

TRAIN = list(Domain(SAMPLE / "recipes", "en", "de").train)


@pytest.fixture(scope="module")
def keys(model_folder, tmp_path_factory):
    model, output = model_folder("flan-t5"), tmp_path_factory.mktemp("knn")
    return f"model={model}", f"reverse_model={model}", f"output={output}", "domains=[recipes]"


@pytest.fixture(scope="module")
def run(keys):
    return partial(in_process.run, *keys, "knn.dev_limit=8", file="iter_knn.yaml")


def store_of(done, method):
    return next(
        done.output / x["datastore"] for x in done.rows if x["method"] == method and x["kept"]
    )


def test_the_methods_store_the_same_targets_with_their_own_sources(run):
    done = run("methods=[copy-knn,bt-knn,parallel-knn]", f"general={SAMPLE / 'tenancy'}")
    copied, back, true = (pairs_in(store_of(done, f"{x}-knn")) for x in ("copy", "bt", "parallel"))
    assert len(true) == 35 and set(true) < set(TRAIN)
    assert copied == [(target, target) for _, target in true]
    assert back and {y for _, y in back} <= {y for _, y in true} and not set(back) & set(true)
    # General text is scored with each domain's store, and counts towards no mean.
    bleu = {x["domain"]: x["mean"] for x in done.summary[:3]}
    assert list(bleu) == ["recipes", "tenancy:recipes", None] and bleu[None] == bleu["recipes"]


def test_seeds_draw_other_halves_and_smaller_shares_lie_inside_larger_ones(keys):
    def targets(*changes):
        planned = in_process.plan(*keys, "methods=[bt-knn]", *changes, file="iter_knn.yaml")
        return next(set(step.targets.lines) for step in planned.steps if step.kind == "keys")

    assert targets("knn.share=0.2") < targets("knn.share=0.6") < targets() < targets("knn.data=all")
    assert len(targets("knn.share=0.2")) == 7 and targets("seed=1") != targets()


def test_the_ablations(run):
    variants = {
        "newest": {"method": "iter-knn", "knn.accumulate": False},
        "sampled": {"method": "iter-knn", "knn.refine": False},
    }
    done = run("methods=[iter-knn]", f"variants={variants}", "knn={rounds: 2, patience: null}")
    first = pairs_in(done.output / done.rows[0]["datastore"])
    both, newest = (pairs_in(store_of(done, name)) for name in ("iter-knn", "newest"))
    # A pair that the second round did not change is stored once.
    assert len(newest) <= 35 and sorted(both) == sorted({*first, *newest})
    sampled = done.plan.runs[-1].systems[1].datastore.index.keys
    assert [(x.sources.datastore, x.sources.decode.sample) for x in sampled] == [(None, True)] * 2
    assert len(set(pairs_in(store_of(done, "sampled")))) > 35


@pytest.mark.parametrize(
    ("scores", "patience", "verdict"),
    [
        ([], 1, (1, None)),
        ([5, 6], 1, (3, None)),
        ([5, 5, 9, 9], 1, (2, 1)),
        ([5, 4, 9, 8], 2, (4, 3)),
        ([5, 4, 3], 2, (3, 1)),
        ([1, 2, 3, 4], 1, (4, 4)),
    ],
)
def test_rounds_stop_when_dev_does(scores, patience, verdict):
    store = SimpleNamespace(
        is_done=lambda check: check < len(scores),
    )
    store.summary = lambda check: {"bleu": scores[check]}
    assert Rounds(range(4), range(4), patience).verdict(store) == verdict


@pytest.mark.parametrize(("stages", "scored"), [("all", [1, 2, 3]), ("last", [2])])
def test_a_job_reports_its_best_round_and_runs_none_after_the_stop(
    run, monkeypatch, stages, scored
):
    bleu = {"1": 5, "2": 7, "3": 6}

    def summary(store, step, real=ArtifactStore.summary):
        is_check = step.kind == "score" and " dev, round" in step.label
        return {"bleu": bleu[step.label[-1]]} if is_check else real(store, step)

    monkeypatch.setattr(ArtifactStore, "summary", summary)
    done = run("methods=[iter-knn]", "knn.rounds=5", f"eval.stages={stages}")
    assert [(row["stage"], row["kept"]) for row in done.rows] == [(n, n == 2) for n in scored]
    chrf = next(row["mean"] for row in done.summary if row["measure"] == "chrf")
    assert chrf == next(row["chrf"] for row in done.rows if row["kept"])
    assert not any("round 4" in path.read_text() for path in done.root.glob("*/manifest.json"))


@pytest.fixture
def monolingual(tmp_path):
    folder = tmp_path / "data" / "recipes"
    folder.mkdir(parents=True)
    for language, other in (("en", "recipes"), ("de", "football")):
        shutil.copy(SAMPLE / "recipes" / f"test.{language}", folder)
        lines = (SAMPLE / other / f"train.{language}").read_text("utf-8").splitlines()[:12]
        leaked = (folder / f"test.{language}").read_text("utf-8").splitlines()[0]
        (folder / f"unlabelled.{language}").write_text("\n".join([*lines, leaked]), "utf-8")
    return folder


def test_two_unrelated_files_are_enough(run, monolingual):
    run = partial(run, f"data={monolingual.parent}", "knn.rounds=2")
    done = run("methods=[iter-knn]")
    real = (monolingual / "unlabelled.de").read_text("utf-8").splitlines()
    assert {target for _, target in pairs_in(store_of(done, "iter-knn"))} == set(real[:-1])
    for change, message in [
        ("methods=[parallel-knn]", "train.en: no such file"),
        ("methods=[copy-knn]", "needs dev files"),
        ("knn.gate=false", "tau and lambda need dev files"),
    ]:
        with pytest.raises(AdaptmtError, match=message):
            run(change)
    (monolingual / "unlabelled.en").unlink()
    with pytest.raises(AdaptmtError, match=r"unlabelled\.en: no such file"):
        run("methods=[iter-knn]")


def test_datastore_build_takes_monolingual_text(model_folder, monolingual, tmp_path, without_ray):
    for path in list(monolingual.glob("test.*")):
        shutil.copy(path, path.with_stem("dev"))
    domain, knn = Domain(monolingual, "en", "de"), KnnSettings(rounds=2, beam=1, dev_limit=4)
    with pytest.raises(AdaptmtError, match="needs a --reverse-model"):
        build.build(str(model_folder("t5")), None, domain, tmp_path / "out", knn, Resources())
    models = str(model_folder("t5")), str(model_folder("flan-t5"))
    build.build(*models, domain, tmp_path / "out", knn, Resources())
    store = Datastore.open(tmp_path / "out")
    assert store.gate and {each.file for each in store.origins} == {str(monolingual / "unlabelled")}
    assert len({target for _, target in pairs_in(tmp_path / "out")}) == 12


def test_uda_keys_come_nearer_the_true_ones_and_serve_the_plain_model(run, load_model):
    done = run("methods=[uda-knn,copy-knn]", f"general={SAMPLE / 'tenancy'}", "uda.steps=60")
    translator, sources = Translator(load_model("flan-t5"), "fp32"), {y: x for x, y in TRAIN}

    def error(method):
        folder = store_of(done, method)
        assert all(stores.translate(translator, ["Salt."], folder))
        true, _ = shard.entries(translator, [(sources[y], y) for _, y in pairs_in(folder)])
        stored = torch.cat([shard.read(each, "keys") for each in Datastore.open(folder).shards])
        return (stored - true["keys"]).float().square().mean()

    assert error("uda-knn") < 0.95 * error("copy-knn")
    (stage,) = (step for step in done.plan.steps if step.kind == "stage")
    trained = load_file(done.store.location(stage).path / "model/model.safetensors")
    original = translator.model.pretrained.state_dict()
    assert all(torch.equal(trained[name], original[name]) for name in trained if name in original)
    adapters = {name.split(".")[1] for name in trained if name not in original}
    assert len(adapters) == 1 + len(translator.network.encoder.blocks)


def test_retrieval_on_top_of_a_trained_model(run, load_model):
    two = "domains=[recipes,football]", "methods=[scd,parallel-knn]", "knn.after=scd"
    done = run(*two)
    trained = done.output / next(
        x["model"] for x in done.rows if (x["method"], x["stage"]) == ("scd", 2)
    )
    folder = store_of(done, "parallel-knn")
    Datastore.open(folder).check(Model(ModelSource(str(trained)), "en", "de"), folder)
    with pytest.raises(AdaptmtError, match="other weights"):
        Datastore.open(folder).check(load_model("flan-t5"), folder)
    with pytest.raises(AdaptmtError, match="needs a job with one order"):
        run(*two, "orders=all")
