"""Sweeps on a real Ray Tune. Steps run in this process, which saves starting workers."""

import math
import sys
from collections import Counter
from functools import cache, partial

import pytest
import sacrebleu
import torch
from safetensors.torch import load_file

import in_process
from adaptmt.errors import AdaptmtError
from adaptmt.executors import cluster
from adaptmt.methods.shared.stage import Pause
from adaptmt.report import sweeps as report_sweeps
from adaptmt.retrieval.likelihood_search import GridScore
from adaptmt.runs.job_file import load_job, write_job
from adaptmt.runs.plan import plan_job
from adaptmt.storage.location import Location
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.likelihood_search import next_to_decode, rank
from adaptmt.sweeps.sweep import Question, Sweep
from adaptmt.tracking.runs import MlflowRuns
from adaptmt.tracking.trials import log_trials
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Scheduler
from outputs import tracked
from shell import ROOT
from small_sample import SAMPLE

TWO = ["domains=[recipes,football]", "train.steps=6", "decode.max_length_ratio=1"]


@pytest.fixture(scope="module")
def search():
    with cluster.connect():
        from adaptmt.executors import tune

        with cluster.connect():  # as `adaptmt.run` does in a program that has its own Ray
            pass
        assert sys.modules["ray"].is_initialized()
        yield partial(tune.search, workers=2)


@pytest.fixture
def start(model_folder, tmp_path):
    """Opens the sweep of a space. `built` lists the steps that its workers run."""

    def open_sweep(space, *overrides, job="scd.yaml", before=lambda step: None):
        (tmp_path / "space.yaml").write_text(space)
        model, store, built = model_folder("flan-t5"), ArtifactStore(Location(tmp_path / "out")), []
        shared = [f"model={model}", f"reverse_model={model}", f"output={store.output}"]
        quick = [each for each in in_process.QUICK if each.partition("=")[0] not in space]
        settings = [*quick, *shared, *overrides]
        design = Design(ROOT / "jobs" / job, tmp_path / "space.yaml", settings)

        class Watched(in_process.Executor):
            def run_step(self, submission):
                before(step := schedulers[-1].steps[submission.name])
                built.append(step)
                super().run_step(submission)

        def finish(goals):
            schedulers.append(Scheduler(store, cache(Watched)))
            list(schedulers[-1].run(goals))

        schedulers, sweep = [], Sweep(design, store, finish, lambda trial: None)
        sweep.built = built
        store.root.path.mkdir(parents=True, exist_ok=True)
        return sweep

    return open_sweep


def kinds(sweep):
    assert len({step.name for step in sweep.built}) == len(sweep.built)
    return Counter(step.kind for step in sweep.built)


def rerun_of_winner(sweep, tmp_path):
    """The steps that best.yaml would have to add, and its mean on dev."""
    best = sweep.record.ranked[0]
    settings = sweep.design.entries(best.point | best.chosen)
    write_job(tmp_path / "best.yaml", {key: each.value for key, each in settings.items()}, "")
    job = load_job(tmp_path / "best.yaml", ["eval.splits=[dev]", "eval.stages=last"])
    plan, store = plan_job(job).as_far_as_known(sweep.store), sweep.store
    scores = [x.score for run in plan.runs for x in run.measurements]
    mean = sum(store.summary(each)["bleu"] for each in scores) / len(scores)
    return [step for step in plan.steps if not store.is_done(step)], mean


def test_asha_stops_the_worse_trials_and_shared_steps_are_built_once(start, search, tmp_path):
    sweep = start("scd.alpha: [0.1, 8]\nscd.beta: [0.1, 8]", *TWO)
    search(sweep)
    trials, counts = sweep.record.trials, kinds(sweep)
    assert len({each.checks[0] for each in trials}) == 4
    leader = max(trials, key=lambda each: each.checks[0])
    assert [each.status for each in trials if each is not leader] == ["stopped"] * 3
    # The first stage, the new domain's own model, and the second stage of the one that went on.
    assert (counts["stage"], counts["teacher-cache"], counts["pause"]) == (3, 1, 4)
    assert rerun_of_winner(sweep, tmp_path) == ([], pytest.approx(leader.objective))
    left = Counter(path.name.partition("-")[0] for path in sweep.store.root.path.iterdir())
    assert (left["stage"], left["pause"]) == (3, 0)
    assert not list(sweep.store.root.path.rglob("checkpoint.pt"))

    log_trials(MlflowRuns(sweep.store.output), sweep.design.job, sweep.record, trials, "FINISHED")
    runs = tracked(sweep.store.output.path / "mlflow.db")
    columns, *rows = report_sweeps.section(sweep.record, "sweep").table.texts
    for trial in trials:
        run, (row,) = runs[trial.title], [x for x in rows if x[0] == str(trial.number)]
        assert run.status == ("FINISHED" if trial is leader else "KILLED")
        assert run.metrics["trial/check_1"] == [(0, trial.checks[0])]
        assert ("trial/objective" in run.metrics) == (trial is leader)
        assert (row[columns.index("first check")], row[-1]) == (
            f"{trial.checks[0]:.2f}",
            trial.status,
        )


def test_a_sweep_can_aim_at_ter_charges_no_shared_step_and_doubts_a_near_tie(start):
    space = "scd.alpha: [0.5, 0.50001]\nsweep: {metric: ter, rungs: 0}"
    sweep = start(space, *TWO, "variants.mine={method: scd, train.steps: 2}")
    objectives = sweep.answer([Question(each, None) for each in sweep.design.points()])
    sweep.conclude()
    scores = [x.score for x in sweep.design.plan(sweep.design.points()[0]).runs[0].measurements]
    assert objectives[0] == pytest.approx(
        100 - sum(sweep.store.summary(x)["ter"] for x in scores) / 2
    )
    assert "within noise of trial" in sweep.record.doubt
    assert sum(x.seconds for x in sweep.record.trials) < sum(map(sweep.store.seconds, sweep.built))
    final = sweep.design.final_entries(sweep.design.points()[0])
    assert final["methods"].value == ["base", "scd"] and final["train.steps"].value == 2


@pytest.mark.slow
def test_optuna_continues_after_an_interruption_and_repeats_no_work(start, search):
    space = "train.learning_rate: {min: 1e-4, max: 1e-2, log: true}\nscd.feature: [mean, last]"
    settings = [*TWO, "train.steps=2", "sweep.search=optuna", "sweep.trials=7", "sweep.rungs=0"]

    def interrupt(step):
        if first.record.ranked:
            raise KeyboardInterrupt

    first = start(space, *settings, before=interrupt)
    with pytest.raises(KeyboardInterrupt):
        search(first)
    finished = first.record.ranked
    second = start(space, *settings)
    search(second)
    assert 0 < len(finished) < 7 and len(second.record.ranked) == 7
    assert all(each in second.record.trials for each in finished)
    assert not {x.name for x in first.built} & {x.name for x in second.built}
    assert start(space, *settings).record.is_searched


@pytest.mark.slow
def test_a_failed_trial_ends_nothing_and_is_tried_again_next_time(start, search):
    def fail(step):
        if step.kind == "stage" and step.train.learning_rate == 2e-3:
            raise AdaptmtError("out of memory")

    space = "train.learning_rate: [1e-3, 2e-3, 3e-3]\nsweep.rungs: 0"
    sweep = start(space, "methods=[finetune]", "domains=[recipes]", before=fail)
    search(sweep)
    assert [(each.status, each.error) for each in sweep.record.trials] == [
        ("finished", None),
        ("failed", "out of memory"),
        ("finished", None),
    ]
    again = start(space, "methods=[finetune]", "domains=[recipes]")
    search(again)
    assert (len(again.record.ranked), kinds(again)["stage"]) == (3, 1)


@pytest.mark.slow
def test_trials_under_way_leave_every_core_to_the_steps(start, search):
    import ray  # the fixture has set it up by now

    def watch(step):
        if sweep.record.ranked:  # so trials have started
            free.append(ray.available_resources().get("CPU"))

    free, space = [], "decode.beam: [1, 2, 3, 4, 5, 6]"
    sweep = start(space, "methods=[base]", "domains=[recipes]", before=watch)
    search(sweep)
    assert set(free) == {ray.cluster_resources()["CPU"]} and len(sweep.record.ranked) == 6


def test_a_stopped_trial_goes_on_if_those_that_beat_it_fail(start, search):
    def fail(step):
        if step.kind == "stage" and not any(x.status == "failed" for x in sweep.record.trials):
            raise AdaptmtError("out of memory")

    space = "train.learning_rate: [1e-4, 3e-2]"
    sweep = start(space, *TWO, "methods=[finetune]", "domains=[recipes]", before=fail)
    search(sweep)
    assert sorted(each.status for each in sweep.record.trials) == ["failed", "finished"]


@pytest.mark.slow
def test_retrieval_is_ranked_once_over_one_set_of_stores(start, search, tmp_path):
    space = (ROOT / "tune_spaces/lambda_k.yaml").read_text()
    settings = ["domains=[recipes]", "knn.rounds=2", "knn.dev_limit=8", "sweep.decoded=5"]
    sweep = start(space, *settings, "decode.max_length_ratio=1", job="iter_knn.yaml")
    search(sweep)
    counts, trials = kinds(sweep), sweep.record.trials
    assert (counts["keys"], counts["likelihood-grid"]) == (3, 1)  # there, back, and there again
    assert len({each.description for each in trials}) == len(sweep.record.ranked) == 5
    assert rerun_of_winner(sweep, tmp_path) == ([], max(each.objective for each in trials))


@pytest.mark.slow
def test_all_four_keys_rank_retrieval_on_each_trained_model(start, search, tmp_path):
    space = (ROOT / "tune_spaces/alpha_beta_lambda_k.yaml").read_text()
    sweep = start(space, *TWO, "sweep.trials=2", "sweep.decoded=2", "knn.dev_limit=8")
    search(sweep)
    best, trials = sweep.record.ranked[0], sweep.record.trials
    assert set(best.settings) == {"scd.alpha", "scd.beta", "knn.lambda", "knn.k"}
    assert sorted(each.status for each in trials) == ["finished", "finished", "stopped"]
    assert (kinds(sweep)["keys"], kinds(sweep)["likelihood-grid"]) == (
        2,
        2,
    )  # one model, two domains
    assert rerun_of_winner(sweep, tmp_path) == ([], pytest.approx(best.objective))


def test_trials_score_the_half_of_dev_that_was_not_distilled_on_and_no_test_set(start, tmp_path):
    data = SAMPLE.copy(tmp_path / "data")
    for references in data.glob("*/test.de"):
        references.write_text("Too few lines, so scoring with this would fail.")
    sweep = start("scd.alpha: [1, 2]\nsweep.metric: chrf", *TWO, f"data={data}", "eval.limit=null")
    (objective,) = sweep.answer([Question(sweep.design.points()[0], None)])

    def built(kind, label):
        (step,) = (x for x in sweep.built if x.kind == kind and x.label.startswith(label))
        return step

    def translated(label):
        step = built("translation", label)
        return dict(zip(step.text.lines, step.lines(sweep.store), strict=True))

    def chrf(domain):
        sides = ((data / domain / f"dev.{x}").read_text("utf-8").splitlines() for x in ("en", "de"))
        references, found = dict(zip(*sides, strict=True)), translated(f"{domain} dev")
        return sacrebleu.corpus_chrf([*found.values()], [[references[x] for x in found]]).score

    taught, scored = set(built("teacher-examples", "").text.lines), set(translated("recipes dev"))
    assert sorted([*taught, *scored]) == sorted((data / "recipes/dev.en").read_text().splitlines())
    assert abs(len(taught) - len(scored)) <= 1
    assert objective == pytest.approx((chrf("recipes") + chrf("football")) / 2)


def test_a_rung_scores_only_the_domains_seen_so_far(start):
    sweep = start("train.learning_rate: [1e-3, 2e-3]", "methods=[finetune]", "sweep.reduction=2")
    sweep.answer([Question(sweep.design.points()[0], 0)])
    (trial,), (pause,) = sweep.record.trials, (x for x in sweep.built if x.kind == "pause")
    assert list(trial.scores) == trial.order[:2]
    assert (pause.share, kinds(sweep)["stage"]) == (0.5, 1)  # half of three stages


@pytest.mark.parametrize("method", ["scd", "scd-plus", "lfr"])
def test_pauses_change_no_weight_in_whatever_order_they_come(model_folder, tmp_path, method):
    def weights(output, pauses):
        job = [f"model={model_folder('marian')}", f"output={output}", f"methods=[{method}]"]
        plan = in_process.plan(*job, *TWO, "train.dropout=0.1", "scd_plus.averaged=0.8")
        stage, store = plan.runs[0].systems[2].weights, ArtifactStore(plan.job.output)
        steps = [Pause(stage, each) for each in pauses]
        in_process.follow([in_process.needing(*([each] for each in [*steps, stage]))], store)
        return [
            load_file(store.location(x).path / "model/model.safetensors") for x in [*steps, stage]
        ]

    late, early, whole = weights(tmp_path / "a", [4, 2])
    torch.testing.assert_close(
        [early, late, whole], weights(tmp_path / "b", [2, 4]), rtol=0, atol=0
    )
    torch.testing.assert_close([whole], weights(tmp_path / "c", []), rtol=0, atol=0)
    assert not all(map(torch.equal, late.values(), whole.values(), strict=True))


def test_likelihood_ranks_within_a_lambda_and_accuracy_between_them():
    promises = [GridScore(-1, 0.5), GridScore(-2, 0.9), GridScore(-4, 0.1), GridScore(-3, 0.6)]
    assert rank([0.2, 0.2, 0.5, 0.5], promises) == [3, 0, 2, 1]


@pytest.mark.parametrize("peak", [0.1, 0.4, 0.7])
def test_decoding_climbs_to_the_best_lambda_within_its_budget(peak):
    lambdas = [0.3, 0.2, 0.4, 0.1, 0.5, 0.6, 0.7, 0.8] * 4
    decoded = {0: -abs(lambdas[0] - peak)}
    while places := next_to_decode(lambdas, decoded, 8):
        decoded |= {n: -abs(lambdas[n] - peak) for n in places}
    assert len(decoded) == 8 and math.isclose(max(decoded.values()), 0)
