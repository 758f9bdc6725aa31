import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import in_process
from adaptmt.storage.files import read_json_lines
from adaptmt.storage.location import Location
from adaptmt.training.memory import Shape, savings_for
from adaptmt.training.settings import TrainSettings

WORKER = """
import pickle, sys, torch
from pathlib import Path
from torch import distributed
torch.set_num_threads(1)
rank, folder = int(sys.argv[1]), Path(sys.argv[2])
for number, (name, work) in enumerate(pickle.loads((folder / "works").read_bytes()).items()):
    group = f"file://{folder}/group{number}"  # as in a job, each stage has a group of its own
    distributed.init_process_group("gloo", group, rank=rank, world_size=2)
    assert work(folder / name / "model")["fsdp"] == work.settings.fsdp
    distributed.barrier()
    distributed.destroy_process_group()
"""
# Adam magnifies the rounding of a gradient that is nearly zero, up to a step of 3e-3.
MOST_MEAN_DIFFERENCE = 1e-6
CASES = {
    "t5": ["ewc", "lfr", "scd", "adapter"],
    "gemma3 lora": ["l2", "tkd", "scd-plus"],
    "qwen2 stopping": ["finetune"],
}
NAMES = [f"{case} {method}" for case, methods in CASES.items() for method in methods]


def weights_in(folder):
    (file,) = (folder / "model").glob("*.safetensors")
    return torch.cat([x.flatten() for _, x in sorted(load_file(file).items())])


def changed(work, folder, name, pause_at=None, checkpoint=None, **settings):
    (folder / name).mkdir()
    file = Location(folder / (checkpoint or name) / "checkpoint.pt")
    settings = replace(work.settings, **settings)
    return replace(work, settings=settings, checkpoint=file, pause_at=pause_at)


@pytest.fixture(scope="module")
def trained(model_folder, tmp_path_factory, unchecked):
    """Each stage is trained by one worker, and again by two with FSDP."""
    folder, alone, works = tmp_path_factory.mktemp("fsdp"), {}, {}
    for case, methods in CASES.items():
        keys = [f"model={model_folder(case.split()[0])}", "domains=[recipes,tenancy]"]
        keys += ["train.batches_per_step=3", "train.dropout=0.1", "train.allow_worse=true"]
        keys += ["lora.rank=3"] * ("lora" in case) + ["eval.stages=last", "eval.limit=1"]
        if "stopping" in case:
            keys += [
                "train.steps=null",
                "train.patience=1",
                "domains=[recipes]",
                "train.learning_rate=3e-2",
            ]
        done = in_process.run(*keys, f"methods=[{','.join(methods)}]", f"output={folder}/output")
        for method in methods:
            name, stage = f"{case} {method}", in_process.final(done, method)
            alone[name], work = done.store.location(stage).path, stage.tasks(done.store)[0].work
            recomputes = method in ("scd", "tkd")
            works[name] = changed(work, folder, name, fsdp=True, gradient_checkpointing=recomputes)
    first, stopping = works["t5 ewc"], works["qwen2 stopping finetune"]
    works["ddp"] = changed(first, folder, "ddp", fsdp=False, gradient_checkpointing=True)
    works["paused by two"] = changed(stopping, folder, "paused by two", pause_at=0.8)
    for name in ("scored by one", "scored by two"):
        works[name] = changed(stopping, folder, name, fsdp=False, metric="chrf")
    works.pop("scored by one")(folder / "scored by one/model")
    changed(first, folder, "paused by one", pause_at=0.5)(folder / "paused by one/model")
    works["resumed by two"] = changed(first, folder, "resumed by two", checkpoint="paused by one")
    (folder / "works").write_bytes(pickle.dumps(works))
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, x, folder]) for x in "01"]
    assert [each.wait(300) for each in workers] == [0, 0]
    changed(stopping, folder, "resumed by one", checkpoint="paused by two")(
        folder / "resumed by one/model"
    )
    return folder, alone


@pytest.mark.parametrize("name", NAMES)
def test_two_sharded_workers_end_with_the_weights_of_one(name, trained):
    folder, alone = trained
    assert (weights_in(folder / name) - weights_in(alone[name])).abs().mean() < MOST_MEAN_DIFFERENCE


def test_two_workers_score_dev_as_one_does(trained):
    files = (trained[0] / f"scored by {each}/losses.jsonl" for each in ("one", "two"))
    one, two = ([x["dev_score"] for x in read_json_lines(y) if "dev" in x] for y in files)
    assert one == two and max(one) > 0


def test_fsdp_equals_ddp_with_gradient_checkpointing(trained):
    sharded, whole = (weights_in(trained[0] / each) for each in ("t5 ewc", "ddp"))
    assert (sharded - whole).abs().mean() < MOST_MEAN_DIFFERENCE


@pytest.mark.parametrize(
    ("paused", "resumed", "name"),
    [("paused by one", "resumed by two", "t5 ewc"), ("paused by two", "resumed by one", NAMES[-1])],
)
def test_a_checkpoint_resumes_with_another_number_of_workers(paused, resumed, name, trained):
    folder, alone = trained
    before, after = ((folder / x / "losses.jsonl").read_text() for x in (paused, resumed))
    assert after.startswith(before) and after != before, "the steps so far were taken again"
    assert (
        weights_in(folder / resumed) - weights_in(alone[name])
    ).abs().mean() < MOST_MEAN_DIFFERENCE


@pytest.mark.parametrize(
    ("trained_weights", "batch", "gigabytes", "workers", "expected"),
    [
        (4e7, 600, 80, 8, (True, False)),
        (4e7, 300, 80, 8, (False, False)),
        (4e7, 300, 16, 8, (True, True)),
        (7e9, 300, 80, 8, (False, True)),
        (7e9, 300, 80, 1, (True, False)),
    ],
)
def test_memory_is_saved_only_as_far_as_needed(
    trained_weights, batch, gigabytes, workers, expected
):
    shape = Shape(14e9 if trained_weights < 7e9 else 28e9, trained_weights, 64, 4096, 128_000)
    assert (
        savings_for(shape, TrainSettings(batch_tokens=batch), gigabytes * 1e9, workers) == expected
    )
