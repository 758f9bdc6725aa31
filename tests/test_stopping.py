"""Stages that end by themselves, and the defaults that follow the model and the data."""

import json
import random
from dataclasses import replace

import pytest
import sacrebleu
import torch

import in_process
import tiny_models
from adaptmt.data.domain import Domain
from adaptmt.data.text import Bitext, Corpus
from adaptmt.errors import AdaptmtError
from adaptmt.methods.shared.footprint import Footprint
from adaptmt.methods.shared.stage import Pause
from adaptmt.methods.shared.train_defaults import TrainDefaults
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.runs.manifest import Manifest
from adaptmt.storage.files import write_lines
from adaptmt.storage.location import Location
from adaptmt.training import checkpoints, loop
from adaptmt.training.settings import TrainSection, TrainSettings
from adaptmt.training.stopping import EarlyStopping, Validation
from adaptmt.translation.masks import masking
from adaptmt.workflow.artifacts import ArtifactStore
from in_process import final, weights_of
from shell import ROOT, command
from small_sample import SAMPLE
from toy_language import Instruction

pytestmark = pytest.mark.usefixtures("unchecked")

BY_ITSELF = ["train.steps=null", "train.batch_tokens=400", "train.learning_rate=2e-2"]
CONTINUAL = ["replay", "ewc", "lfr", "scd", "scd-plus"]


@pytest.fixture(scope="module")
def job(model_folder):
    return [f"model={model_folder('t5')}", *BY_ITSELF, "domains=[tenancy]", "methods=[finetune]"]


@pytest.fixture(scope="module")
def done(job, tmp_path_factory):
    return in_process.run(*job, f"output={tmp_path_factory.mktemp('stopping')}")


def test_a_stage_stops_after_two_idle_checks_and_keeps_its_best(done, t5):
    stage = final(done, "finetune")
    history, summary = stage.losses(done.store), done.store.summary(stage)
    checks = {step: row["dev"] for step, row in enumerate(history, 1) if "dev" in row}
    assert [*checks][-3:] == [summary["kept_step"], [*checks][-2], len(history)]
    assert summary["dev_after"] < min(checks.values()) + 0.002 < summary["dev_before"]
    assert {row["kept_step"] for row in done.rows} == {summary["kept_step"]}

    oracle, tokenizer = tiny_models.load(stage.source(done.store).all_files())
    dev = list(map(masking(t5.tokenizer), Domain(SAMPLE / "tenancy", "en", "de").dev))
    logits, labels = tiny_models.forced_logits("t5", oracle, tokenizer, dev)
    loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
    assert loss.item() == pytest.approx(summary["dev_after"], abs=1e-4)


@pytest.mark.parametrize(
    ("new", "old", "kept", "last"),
    [
        ([1.9, 1.8, 1.85, 1.9], None, 10, 20),
        ([2.1, 2.2, 2.3], None, 0, 15),
        # The first check has the least sum, but comes before the end of an epoch.
        ([1.9, 1.89, 1.88, 1.87, 1.9, 1.9], [1.0, 1.2, 1.15, 1.1, 1.1, 1.1], 20, 30),
        # The new domain's gain keeps the stage going, but is not worth what the old ones lose.
        ([1.9, 1.8, 1.7, 1.6, 1.5, 1.5, 1.5], [1.0, 1.0, 1.0, 1.2, 1.4, 1.4, 1.4], 15, 35),
    ],
)
def test_the_rule_worked_by_hand(new, old, kept, last):
    validation = Validation([], [], TrainSettings(warmup_steps=5))
    validation.start = {"dev": 2.0}
    stopping, history = EarlyStopping(validation, steps_an_epoch=14), []
    while not stopping.is_over(history):
        check = len(history) // 5
        history += [*[{}] * 4, {"dev": new[check]} | ({"old_dev": old[check]} if old else {})]
    assert (stopping.best_step(history), len(history)) == (kept, last)


@pytest.mark.parametrize(("metric", "kept", "last"), [("bleu", 20, 30), ("ter", 0, 15)])
def test_the_rule_with_a_metric_worked_by_hand(metric, kept, last):
    """The loss keeps falling. The third check costs the old domains more than the fourth."""
    validation = Validation([], [], TrainSettings(warmup_steps=5, metric=metric), score=float)
    validation.start = {"dev": 2.0, "dev_score": 20.0}
    checks = zip([21, 22, 24, 24.5, 24.6, 24], [0.9, 0.9, 0.85, 0.88, 0.88, 0.88], strict=True)
    stopping, history = EarlyStopping(validation, steps_an_epoch=14), []
    while not stopping.is_over(history):
        score, accuracy = next(checks)
        row = {"dev": 2 - len(history) / 100, "old_dev": 1.0}
        history += [*[{}] * 4, row | {"dev_score": score, "old_dev_accuracy": accuracy}]
    assert (stopping.best_step(history), len(history)) == (kept, last)


@pytest.mark.parametrize("lora", ["null", "2"])
def test_a_stage_can_end_by_the_bleu_of_its_own_translations(toy_model, tmp_path, lora):
    dice = random.Random(1)
    for split, count in {"train": 60, "dev": 12, "test": 1}.items():
        drawn = [Instruction.draw(dice) for _ in range(count)]
        write_lines(tmp_path / f"pills/{split}.en", (each.source for each in drawn))
        write_lines(tmp_path / f"pills/{split}.de", (each.target() for each in drawn))
    keys = [f"model={toy_model}", f"data={tmp_path}", "domains=[pills]", "eval.keep_out=nothing"]
    keys += ["train.steps=null", "train.metric=bleu", f"lora.rank={lora}", "methods=[finetune]"]
    done = in_process.run(*keys, "train.learning_rate=5e-3", f"output={tmp_path}/output")
    summary = done.store.summary(stage := final(done, "finetune"))
    scores = [row["dev_score"] for row in stage.losses(done.store) if "dev" in row]
    assert summary["score_before"] + 1 < summary["score_after"] >= max(scores) - 0.2

    model = Model(stage.source(done.store), "en", "de")
    dev = Domain(tmp_path / "pills", "en", "de").dev
    sources = (torch.tensor([x]) for x in model.tokenizer.encode_sources(dev.sources.lines))
    outputs = (model.pretrained.generate(each, max_new_tokens=60)[0].tolist() for each in sources)
    expected = sacrebleu.corpus_bleu([*map(model.tokenizer.decode, outputs)], [dev.targets.lines])
    assert summary["score_after"] == pytest.approx(expected.score)


@pytest.mark.parametrize("steps_before_the_end", [0, 12])
def test_a_kill_changes_nothing(done, job, tmp_path, monkeypatch, steps_before_the_end):
    last, save = done.store.summary(final(done, "finetune"))["steps"], checkpoints.save

    def save_and_die(file, network, optimizer, history, best):
        if len(history) == last - steps_before_the_end:
            save(file, network, optimizer, history, best)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", save_and_die)
        in_process.run(*job, "train.checkpoint_minutes=1e-9", f"output={tmp_path}")
    resumed = in_process.run(*job, f"output={tmp_path}")
    torch.testing.assert_close(
        *(weights_of(x, "finetune") for x in (resumed, done)), atol=0, rtol=0
    )


def test_a_sweeps_pause_changes_nothing(done, job, tmp_path):
    store, stage = ArtifactStore(Location(tmp_path)), final(done, "finetune")
    for share in (0.3, 50.0):  # the second lies past the end
        in_process.finish([Pause(stage, share)], store)
    resumed = in_process.run(*job, f"output={tmp_path}")
    torch.testing.assert_close(
        *(weights_of(x, "finetune") for x in (resumed, done)), atol=0, rtol=0
    )


def test_continual_methods_count_old_sentences_that_they_do_not_learn(job, tmp_path, monkeypatch):
    seen, train = {}, loop.train

    def note(network, objective, settings, seed, checkpoint, *rest):
        seen[checkpoint.path.parts[-3]] = objective
        return train(network, objective, settings, seed, checkpoint, *rest)

    monkeypatch.setattr(loop, "train", note)
    monkeypatch.setattr("adaptmt.training.stopping.MAX_EPOCHS", 2)
    keys = ["domains=[recipes,tenancy]", "ewc.sentences=10", "lfr.steps=2", "eval.stages=last"]
    done = in_process.run(
        *job, *keys, f"methods=[finetune,{','.join(CONTINUAL)}]", f"output={tmp_path}"
    )
    for method in ("finetune", *CONTINUAL):
        stage = final(done, method)
        assert ("old_dev" in stage.losses(done.store)[-1]) == (method != "finetune")
    for method in ("replay", "scd", "scd-plus"):
        objective = seen[final(done, method).name]
        (learnt,), (held_out,) = objective.terms[1].batches.domains, objective.old_dev
        assert held_out.examples and not any(each in learnt for each in held_out.examples)


def test_without_dev_some_pairs_are_held_out_with_all_copies_of_their_sources(tmp_path):
    for language in ("en", "de"):
        lines = (SAMPLE / "recipes" / f"train.{language}").read_text("utf-8")
        (tmp_path / f"train.{language}").write_text(lines + lines.upper(), "utf-8")
    train, dev = Domain(tmp_path, "en", "de").train_and_dev
    assert (len(train), len(dev)) == (126, 7)
    assert not {x.lower() for x in dev.sources.lines} & {x.lower() for x in train.sources.lines}


def test_steps_and_epochs_are_exact(job, tmp_path):
    def summary(length):
        done = in_process.run(*job, length, f"output={tmp_path}")
        return done.store.summary(final(done, "finetune"))

    fixed, twice = summary("train.steps=7"), summary("train.epochs=2")
    assert (fixed["steps"], fixed["kept_step"]) == (7, 7)
    assert twice["steps"] == twice["kept_step"] == round(2 * 7 / fixed["epochs"])


@pytest.mark.parametrize(
    ("length", "cause"), [("null", "diverged"), ("6", "ends below where it began")]
)
def test_a_stage_that_does_harm_fails(job, tmp_path, length, cause):
    harmful = [*job, "train.learning_rate=30", f"train.steps={length}", f"output={tmp_path}"]
    with pytest.raises(AdaptmtError, match=f"finetune tenancy: the stage {cause}"):
        in_process.run(*harmful)
    assert not list(tmp_path.glob("steps/stage-*/model"))
    assert in_process.run(*harmful, "train.allow_worse=true").rows


def test_a_stage_that_gains_nothing_keeps_its_start_and_says_so(
    job, model_folder, tmp_path, without_ray, caplog
):
    idle = [*in_process.QUICK, *job, "train.learning_rate=1e-9", f"output={tmp_path}"]
    command("run", ROOT / "jobs/scd.yaml", *idle)
    assert "finetune tenancy learnt nothing" in caplog.text
    (kept,) = tmp_path.glob("steps/stage-*/model")
    before, after = (tiny_models.load(x)[0].state_dict() for x in (model_folder("t5"), kept))
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_defaults_follow_the_model_the_data_and_the_memory(model_folder):
    def resolved(family="t5", copies=1, memory=2**40, **asked):
        footprint = Footprint(ModelSource.find(str(model_folder(family))), "en", "de")
        corpus = Corpus("en", "de", Bitext.of(tiny_models.PAIRS * copies))
        return TrainDefaults(footprint, lambda: memory).resolve(TrainSection(**asked), [corpus])

    small, large = resolved(), resolved(copies=1000)
    assert (small.batch_tokens, small.warmup_steps, small.dropout) == (300, 5, 0)
    assert large.batch_tokens == 9600 > resolved(copies=1000, memory=2**27).batch_tokens > 300
    assert resolved("marian").learning_rate == pytest.approx(small.learning_rate / 10)
    assert (small.label_smoothing, resolved("marian").label_smoothing) == (0, 0.1)
    assert resolved(steps=3000) == replace(small, steps=3000, warmup_steps=200, dropout=None)
    assert resolved(learning_rate=0.5, dropout=0.3) == replace(
        small, learning_rate=0.5, dropout=0.3
    )


def test_an_output_keeps_the_memory_that_its_batches_were_sized_for(
    model_folder, tmp_path, without_ray, monkeypatch
):
    monkeypatch.setattr("adaptmt.methods.shared.train_defaults.MIN_STEPS_AN_EPOCH", 0)
    job = ["run", ROOT / "jobs/scd.yaml", *in_process.QUICK, f"model={model_folder('t5')}"]
    job += ["train.batch_tokens=null", "domains=[recipes]", f"output={tmp_path}"]
    assert "1 x 9,600 tokens" in command(*job, "--dry-run")
    for memory in (2**26, 2**40):
        monkeypatch.setattr(in_process.Executor, "free_memory", memory)
        command(*job)
    assert Manifest.open(Location(tmp_path)).free_memory == 2**26
    (manifest,) = tmp_path.glob("steps/stage-*/manifest.json")
    batch = json.loads(manifest.read_text())["recipe"]["train"]["batch_tokens"]
    assert batch < 9600 and f"1 x {batch:,} tokens" in command(*job, "--dry-run")


@pytest.mark.parametrize(
    ("family", "given", "rate"), [("t5", "null", 3e-2), ("marian", "null", 1e-3), ("t5", 0.5, 0.5)]
)
def test_the_rate_of_adapters_follows_the_family(family, given, rate, job, model_folder, tmp_path):
    keys = f"model={model_folder(family)}", f"adapter.learning_rate={given}", f"output={tmp_path}"
    (run,) = in_process.plan(*job, *keys, "methods=[adapter]").runs
    assert run.systems[1].weights.train.learning_rate == rate
