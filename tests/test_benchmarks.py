"""A ratio means something only if the peer does the same work."""

from dataclasses import replace

import pytest
import torch

from adaptmt.decoding.translator import Translator
from adaptmt.methods import scd
from adaptmt.methods.scd import ScdSettings
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.storage.location import Location
from adaptmt.training import loop
from adaptmt.training.batches import Batches
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from adaptmt.training.teacher_cache import TeacherCache
from peers import peft_lora
from peers.padded import IGNORED, final_states, forced_inputs
from peers.recipe import Recipe
from tiny_models import PAIRS


@pytest.mark.parametrize("family", ["t5", "mbart"])
@torch.no_grad()
def test_the_peers_keys_are_ours(family, load_model):
    model = load_model(family)
    examples = model.tokenizer.examples(PAIRS[:6])
    inputs, labels = forced_inputs(model.pretrained, examples)
    theirs = final_states(model.pretrained, inputs)[labels != IGNORED]
    torch.testing.assert_close(theirs, model.network(examples), atol=1e-4, rtol=1e-4)


def test_the_papers_recipe_takes_our_steps_when_each_domain_fits_a_batch(load_model, tmp_path):
    settings = TrainSettings(
        steps=3,
        learning_rate=3e-3,
        warmup_steps=1,
        batch_tokens=10_000,
        batches_per_step=1,
        dropout=0.0,
    )
    settings = replace(settings, precision="fp32")
    ours, theirs, rival = (load_model("t5") for _ in range(3))
    rival.forget(seed=1)
    new, old = ours.tokenizer.examples(PAIRS[:8]), PAIRS[8:14]
    teachers = Translator(ours, "fp32"), Translator(rival, "fp32")
    TeacherCache.prepare(teachers[0].tokenizer.examples(old), *teachers, "mean").save(
        tmp_path / "cache"
    )
    student = Student(ours, Batches(new, settings, 0))
    method = scd.objective(
        student, [[ExampleFile(Location(tmp_path / "cache"), "en", "de")]], ScdSettings(beta=0.5)
    )
    loop.train(ours.network, method, settings, 0, Location(tmp_path / "checkpoint"))
    Recipe(theirs.pretrained, rival.pretrained, settings).train(new, [ours.tokenizer.examples(old)])
    weights = (each.pretrained.state_dict() for each in (ours, theirs))
    torch.testing.assert_close(*weights, atol=3e-4, rtol=0)


def test_peft_takes_our_lora_steps(model_folder, tmp_path):
    settings = TrainSettings(
        steps=3, learning_rate=1e-2, warmup_steps=1, label_smoothing=0.0, precision="fp32"
    )
    ours, other = (Model(ModelSource(str(model_folder("llama"))), "en", "de", x) for x in (4, None))
    theirs = peft_lora.with_lora(other.pretrained, 4, torch.float32)
    for name, factors in ours.lora.items():
        other.pretrained.get_submodule(name).lora_A.default.weight.detach().copy_(
            factors.down.detach()
        )
    student = Student(ours, Batches(ours.tokenizer.examples(PAIRS[30:]), settings, 0))
    history = loop.train(
        ours.network, student.fine_tuning(), settings, 0, Location(tmp_path / "no")
    )
    expected = peft_lora.train(theirs, student.batches)
    assert [row["total"] for row in history] == pytest.approx(expected, rel=1e-4)
