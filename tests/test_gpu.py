"""The core on a GPU against the same on the CPU. These need no Ray, MLflow or FAISS."""

import pytest
import torch
from safetensors.torch import save_file

import stores
from adaptmt.continual import loop, methods
from adaptmt.continual.anchoring import fisher
from adaptmt.continual.batches import Batches
from adaptmt.continual.example_files import Stored
from adaptmt.continual.memory import Memory
from adaptmt.continual.settings import ScdSettings, TrainSettings
from adaptmt.continual.teaching import Lesson
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.knn.exact import ExactIndex
from adaptmt.knn.mixing import Mixing
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from tiny_models import PAIRS, SOURCES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize("gated", [False, True])
def test_decoding_with_retrieval_agrees_with_the_cpu(family, gated, load_model, tmp_path):
    cpu, gpu = (Translator(load_model(family), "fp32", device) for device in DEVICES)
    stores.build(gpu if gated else cpu, PAIRS, tmp_path, None if gated else Mixing(4, 1.0, 0.5))
    assert stores.translate(cpu, SOURCES[:8], tmp_path) == stores.translate(
        gpu, SOURCES[:8], tmp_path
    )


def scd(student, teacher, folder):
    Lesson.prepare(PAIRS[:20], teacher, teacher, "mean").save(folder / "lesson")
    return methods.scd(student, [[Stored(folder / "lesson", "en", "de")]], ScdSettings())


def scd_plus(student, teacher, folder):
    Memory.prepare(PAIRS[:20], teacher).save(folder / "memory")
    return methods.scd_plus(student, [[Stored(folder / "memory", "en", "de")]], 0.5, 1.0, 0.5)


def ewc(student, teacher, folder):
    examples = teacher.vocabulary.examples(PAIRS[:4])
    save_file(fisher(student.model.network, examples, torch.bfloat16), folder / "importance")
    return methods.ewc(student, 0.1, folder / "importance")


SETUPS = {
    "scd": scd,
    "scd-plus": scd_plus,
    "ewc": ewc,
    "l2": lambda student, *_: methods.l2(student, 0.1),
    "adapter": lambda student, *_: methods.adapter(student, 8),
    "tkd": lambda student, *_: methods.tkd(student, 0.5),
    "lfr-search": lambda student, *_: methods.lfr_search(student, 1.0),
    "lfr": lambda student, *_: methods.lfr(student, student.model.source),
}


@pytest.mark.parametrize("name", SETUPS)
def test_a_method_in_mixed_precision_follows_the_cpus_losses(family, name, load_model, tmp_path):
    settings, totals = TrainSettings(steps=4, dropout=0.0), []
    for device in DEVICES:
        model = load_model(family)
        teacher, network = Translator(model, "bf16", device), model.network.to(device)
        batches = Batches(model.vocabulary.examples(PAIRS[20:]), settings, 0)
        method = SETUPS[name](methods.Student(model, batches), teacher, tmp_path)
        history = loop.train(network, method, settings, 0, tmp_path / "checkpoint")
        totals.append([row["total"] for row in history])
    assert totals[1] == pytest.approx(totals[0], rel=0.03)
    model.save(tmp_path / "model")
    assert Model(ModelSource(str(tmp_path / "model")), "en", "de").fingerprint == model.fingerprint


def test_a_pruned_search_agrees_with_the_cpu(family, load_model):
    options = DecodeSettings(precision="fp32", prune=0.5)
    cpu, gpu = (Translator(load_model(family), "fp32", device) for device in DEVICES)
    assert gpu.translate(SOURCES[:8], options) == cpu.translate(SOURCES[:8], options)


def test_a_scan_in_fp16_finds_the_cpus_distances():
    torch.manual_seed(0)
    keys, queries = torch.nn.functional.normalize(torch.randn(50_100, 256)).split(50_000)
    found, _ = ExactIndex(keys.cuda(), torch.float16).search(queries.cuda(), 32)
    expected = torch.cdist(queries, keys).square().topk(32, largest=False).values
    torch.testing.assert_close(found.cpu(), expected, atol=5e-3, rtol=0)
