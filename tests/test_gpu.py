"""The core on a GPU against the same on the CPU. These need no Ray, MLflow or FAISS."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

import stores
from adaptmt.decoding import dense
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.methods import adapter, ewc, l2, lfr, scd, scd_plus, tkd
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.exact import ExactIndex
from adaptmt.retrieval.mixing import Mixing
from adaptmt.storage.location import Location
from adaptmt.training import loop, memory
from adaptmt.training.batches import Batches
from adaptmt.training.buffer import DistillationBuffer
from adaptmt.training.example_files import ExampleFile
from adaptmt.training.settings import TrainSettings
from adaptmt.training.student import Student
from adaptmt.training.teacher_cache import TeacherCache
from tiny_models import FAMILIES, PAIRS, SOURCES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = torch.device("cpu"), torch.device("cuda")


@pytest.fixture(params=[*FAMILIES, "qwen3", "gemma2"])
def family(request):
    return request.param


@pytest.mark.parametrize("gated", [False, True])
def test_decoding_with_retrieval_agrees_with_the_cpu(family, gated, load_model, tmp_path):
    cpu, gpu = (Translator(load_model(family), "fp32", device) for device in DEVICES)
    stores.build(gpu if gated else cpu, PAIRS, tmp_path, None if gated else Mixing(4, 1.0, 0.5))
    assert stores.translate(cpu, SOURCES[:8], tmp_path) == stores.translate(
        gpu, SOURCES[:8], tmp_path
    )


def set_up_scd(student, teacher, folder):
    TeacherCache.prepare(teacher.tokenizer.examples(PAIRS[:20]), teacher, teacher, "mean").save(
        folder / "cache"
    )
    files = [[ExampleFile(Location(folder / "cache"), "en", "de")]]
    return scd.objective(student, files, scd.ScdSettings(beta=0.5))


def set_up_scd_plus(student, teacher, folder):
    DistillationBuffer.prepare(teacher.tokenizer.examples(PAIRS[:20]), teacher).save(
        folder / "buffer"
    )
    files = [[ExampleFile(Location(folder / "buffer"), "en", "de")]]
    return scd_plus.objective(student, files, scd_plus.ScdPlusSettings(0.5, averaged=0.5))


def set_up_ewc(student, teacher, folder):
    examples = teacher.tokenizer.examples(PAIRS[:4])
    save_file(ewc.fisher(student.model.network, examples, torch.bfloat16), folder / "importance")
    return ewc.objective(student, 0.1, Location(folder / "importance"))


SETUPS = {
    "scd": set_up_scd,
    "scd-plus": set_up_scd_plus,
    "ewc": set_up_ewc,
    "l2": lambda student, *_: l2.objective(student, 0.1),
    "adapter": lambda student, *_: adapter.objective(student, 8),
    "tkd": lambda student, *_: tkd.objective(student, 0.5),
    "lfr-search": lambda student, *_: lfr.search_objective(student, 1.0),
    "lfr": lambda student, *_: lfr.objective(student, student.model.source),
}


@pytest.mark.parametrize("name", SETUPS)
def test_a_method_in_mixed_precision_follows_the_cpus_losses(family, name, load_model, tmp_path):
    settings, totals = TrainSettings(steps=4, dropout=0.0), []
    for device in DEVICES:
        model = load_model(family)
        teacher, network = Translator(model, "bf16", device), model.network.to(device)
        batches = Batches(model.tokenizer.examples(PAIRS[20:]), settings, 0)
        method = SETUPS[name](Student(model, batches), teacher, tmp_path)
        history = loop.train(network, method, settings, 0, Location(tmp_path / "checkpoint"))
        totals.append([row["total"] for row in history])
    assert totals[1] == pytest.approx(totals[0], rel=0.03)
    model.save(tmp_path / "model")
    assert Model(ModelSource(str(tmp_path / "model")), "en", "de").fingerprint == model.fingerprint


def test_lora_with_gradient_checkpointing_follows_the_cpus_losses(family, model_folder, tmp_path):
    settings, totals = TrainSettings(steps=4, dropout=0.0, gradient_checkpointing=True), []
    for device in DEVICES:
        model = Model(ModelSource(str(model_folder(family))), "en", "de", lora_rank=4)
        memory.place(model.network, settings, device)
        student = Student(model, Batches(model.tokenizer.examples(PAIRS[20:]), settings, 0))
        method = tkd.objective(student, 0.5)
        history = loop.train(model.network, method, settings, 0, Location(tmp_path / "checkpoint"))
        totals.append([row["total"] for row in history])
    assert totals[1] == pytest.approx(totals[0], rel=0.03)


@pytest.mark.parametrize("static_slots", [0, 2000, 10**6], ids=["eager", "both", "graph"])
def test_a_search_agrees_with_the_cpu(family, static_slots, load_model, monkeypatch):
    monkeypatch.setattr(dense, "MAX_STATIC_SLOTS", static_slots)
    cpu, gpu = (Translator(load_model(family), "fp32", device) for device in DEVICES)
    for chosen in ({"prune": 0.5}, {"beam": 3}, {"beam": 1}, {"sample": True}):
        options = DecodeSettings(precision="fp32", **chosen)
        assert gpu.translate(SOURCES[:8], options) == cpu.translate(SOURCES[:8], options)


def test_threads_that_share_a_translator_get_their_own_translations(t5):
    def translate(line):
        return t5.translate([line], DecodeSettings())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(translate, SOURCES[:24])) == list(map(translate, SOURCES[:24]))


def test_more_graphs_need_no_more_memory(t5):
    reserved = []
    for _ in range(3):
        t5.translate(SOURCES[:16], DecodeSettings(batch_tokens=1))
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[2] == reserved[1]


def test_scores_in_bf16_stay_close_to_fp32(family, load_model):
    exact, reduced = (Translator(load_model(family), each) for each in ("fp32", "bf16"))
    sources, options = exact.tokenizer.encode_sources(SOURCES[:24]), DecodeSettings(prune=0)
    scores = [[x.score for x in each.search(sources, options)] for each in (exact, reduced)]
    assert 0 < torch.tensor(scores).diff(dim=0).abs().median() < 0.02


def test_a_batch_that_runs_out_of_memory_is_split(t5):
    def hungry(sources):
        # Four sentences fit into the memory that is allowed, and eight do not.
        torch.empty(len(sources) * 2**27, dtype=torch.uint8, device="cuda")
        sizes.append(len(sources))
        return t5.scorer(sources)

    sizes, expected = [], t5.translate(SOURCES[:16], DecodeSettings())
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 6 * 2**27
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        assert t5.translate(SOURCES[:16], DecodeSettings(), hungry) == expected
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert sizes == [4] * 4


def synchronisations_in(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


@pytest.mark.parametrize("sample", [False, True])
def test_a_step_of_the_search_synchronises_once(t5, sample):
    def score(queries):
        steps.append(len(queries.states))
        return t5.log_probs(queries.states)

    steps, options = [], DecodeSettings(sample=sample)
    count = synchronisations_in(lambda: t5.translate(SOURCES[:8], options, lambda _: score))
    assert len(steps) > 20
    assert 0 <= count - len(steps) <= 6  # to set the batch up, and to fetch its results


def test_a_scan_in_fp16_finds_the_cpus_distances():
    torch.manual_seed(0)
    keys, queries = torch.nn.functional.normalize(torch.randn(50_100, 256)).split(50_000)
    found, _ = ExactIndex(keys.cuda(), torch.float16).search(queries.cuda(), 32)
    expected = torch.cdist(queries, keys).square().topk(32, largest=False).values
    torch.testing.assert_close(found.cpu(), expected, atol=5e-3, rtol=0)
