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
CASES = {"t5": ["ewc", "lfr", "scd", "adapter"], "gemma3 lora": ["l2", "tkd", "scd-plus"]}
NAMES = [f"{case} {method}" for case, methods in CASES.items() for method in methods]
TWO_STAGES = ["domains=[recipes,tenancy]", "eval.stages=last", "eval.limit=1"]
UNEVEN = ["train.batches_per_step=3", "train.dropout=0.1", "train.allow_worse=true"]
STOPPING = ["train.steps=null", "train.patience=1", "train.learning_rate=3e-2", "domains=[recipes]"]


def weights_in(folder):
    (file,) = (folder / "model").glob("*.safetensors")
    return torch.cat([x.flatten() for _, x in sorted(load_file(file).items())])


def changed(work, folder, name, pause_at=None, checkpoint=None, **settings):
    (folder / name).mkdir()
    file = Location(folder / (checkpoint or name) / "checkpoint.pt")
    settings = replace(work.settings, **settings)
    return replace(work, settings=settings, checkpoint=file, pause_at=pause_at)


def by_one(folder, model, methods, *keys):
    """Yields the folder and the work of each method's last stage."""
    keys = [f"model={model}", *TWO_STAGES, *UNEVEN, *keys, f"methods=[{','.join(methods)}]"]
    done = in_process.run(*keys, f"output={folder}/output")
    for stage in (in_process.final(done, each) for each in methods):
        yield done.store.location(stage).path, stage.tasks(done.store)[0].work


def by_two(folder, works):
    (folder / "works").write_bytes(pickle.dumps(works))
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, x, folder]) for x in "01"]
    assert [each.wait(300) for each in workers] == [0, 0]


def assert_alike(first, second):
    assert (weights_in(first) - weights_in(second)).abs().mean() < MOST_MEAN_DIFFERENCE


def assert_resumed(paused, resumed, undisturbed):
    before, after = ((each / "losses.jsonl").read_text() for each in (paused, resumed))
    assert after.startswith(before) and after != before, "the steps so far were taken again"
    assert_alike(resumed, undisturbed)


@pytest.fixture(scope="module")
def trained(model_folder, tmp_path_factory, unchecked):
    """Each stage is trained by one worker, and again by two with FSDP."""
    folder, alone, works = tmp_path_factory.mktemp("fsdp"), {}, {}
    for case, methods in CASES.items():
        model, keys = model_folder(case.split()[0]), ["lora.rank=3"] * ("lora" in case)
        for method, (path, work) in zip(
            methods, by_one(folder, model, methods, *keys), strict=True
        ):
            name, recomputes = f"{case} {method}", method in ("scd", "tkd")
            alone[name] = path
            works[name] = changed(work, folder, name, fsdp=True, gradient_checkpointing=recomputes)
    first = works["t5 ewc"]
    works["ddp"] = changed(first, folder, "ddp", fsdp=False, gradient_checkpointing=True)
    changed(first, folder, "paused", pause_at=0.5)(folder / "paused/model")
    works["resumed"] = changed(first, folder, "resumed", checkpoint="paused")
    by_two(folder, works)
    return folder, alone


@pytest.mark.parametrize("name", NAMES)
def test_two_sharded_workers_end_with_the_weights_of_one(name, trained):
    folder, alone = trained
    assert_alike(folder / name, alone[name])


def test_fsdp_equals_ddp_with_gradient_checkpointing(trained):
    assert_alike(trained[0] / "t5 ewc", trained[0] / "ddp")


def test_two_workers_resume_the_checkpoint_of_one(trained):
    folder, alone = trained
    assert_resumed(folder / "paused", folder / "resumed", alone["t5 ewc"])


@pytest.mark.slow
def test_two_workers_stop_early_pause_and_score_dev_as_one_does(model_folder, tmp_path, unchecked):
    ((alone, work),) = by_one(tmp_path, model_folder("qwen2"), ["finetune"], *STOPPING)
    works = {"sharded": (work := changed(work, tmp_path, "sharded", fsdp=True))}
    works["paused"] = changed(work, tmp_path, "paused", pause_at=0.8)
    works["two"] = changed(work, tmp_path, "two", fsdp=False, metric="chrf")
    by_two(tmp_path, works)
    assert_alike(tmp_path / "sharded", alone)

    changed(work, tmp_path, "resumed", checkpoint="paused")(tmp_path / "resumed/model")
    assert_resumed(tmp_path / "paused", tmp_path / "resumed", alone)

    changed(work, tmp_path, "one", fsdp=False, metric="chrf")(tmp_path / "one/model")
    files = (tmp_path / each / "losses.jsonl" for each in ("one", "two"))
    one, two = ([x["dev_score"] for x in read_json_lines(y) if "dev" in x] for y in files)
    assert one == two and max(one) > 0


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
