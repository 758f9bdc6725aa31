"""Damaged files, full disks, outages and hostile models."""

import errno
import json
import os
import resource
from contextlib import contextmanager

import pytest
import torch
from safetensors.torch import load_file

import in_process
import outputs
import shell
from adaptmt.cli.run import finish
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import AdaptmtError, StorageError
from adaptmt.methods.shared.indexing import Keys
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval import shard
from adaptmt.retrieval.approximate import Quantizer
from adaptmt.retrieval.datastore import Datastore
from shell import ROOT, command
from tiny_models import PAIRS

pytestmark = pytest.mark.usefixtures("unchecked")


@pytest.fixture(scope="module")
def job(model_folder):
    model = model_folder("flan-t5")
    return [f"model={model}", "methods=[finetune,bt-knn]", "domains=[recipes]", "knn.lambda=0.5"]


@pytest.fixture(scope="module")
def sound(job, tmp_path_factory):
    return in_process.run(*job, f"output={tmp_path_factory.mktemp('sound')}").output


def manifests(output):
    return {x.parent.name: x.stat().st_mtime_ns for x in output.glob("steps/*/manifest.json")}


@contextmanager
def files_of_at_most(size):
    """As near to a full disk as a test can come without mounting one."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "pattern",
    [
        "keys-*/shard-*/entries.safetensors",
        "keys-*/manifest.json",
        "stage-*/model/model.safetensors",
        "index-*/store/datastore.json",
        "translation-*/hypotheses.txt",
    ],
)
def test_a_truncated_file_costs_only_its_step(pattern, job, sound, tmp_path):
    output = sound.copy(tmp_path / "copy")
    before, file = manifests(output), min(output.glob(f"steps/{pattern}"))
    os.truncate(file, file.stat().st_size // 2)
    in_process.run(*job, f"output={output}", "eval.limit=3")  # new work, which needs the old
    in_process.run(*job, f"output={output}")
    rebuilt = [name for name, _ in before.items() - manifests(output).items()]
    assert rebuilt == [file.relative_to(output).parts[1]]
    assert outputs.differences(output, sound) == 0


def test_shards_that_come_out_otherwise_get_a_new_index(job, sound, tmp_path, monkeypatch):
    output, write = sound.copy(tmp_path / "copy"), shard.write
    next(output.glob("steps/keys-*/shard-*/pairs.jsonl")).write_text("")
    monkeypatch.setattr(shard, "write", lambda folder, by, pairs: write(folder, by, pairs[1:]))
    store = Datastore.open(output / in_process.run(*job, f"output={output}").rows[-1]["datastore"])
    assert store.size == shard.count_keys(store.shards)


def test_a_shard_that_is_truncated_before_its_step_commits_is_not_trusted(
    job, sound, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Keys, "finish", lambda *_: 1 / 0)
        in_process.run(*job, f"output={tmp_path}")
    os.truncate(next(tmp_path.glob("steps/keys-*/shard-*/entries.safetensors")), 100)
    assert outputs.differences(in_process.run(*job, f"output={tmp_path}").output, sound) == 0


@pytest.mark.parametrize(
    ("overrides", "file"),
    [
        (["methods=[bt-knn]"], "/shard-00000/entries.safetensors"),
        (["methods=[finetune]"], "model"),
        (["methods=[finetune]", "train.checkpoint_minutes=1e-9"], "checkpoint.pt"),
    ],
)
def test_a_full_disk_is_named_and_costs_nothing(overrides, file, job, sound, tmp_path):
    with files_of_at_most(50_000), pytest.raises(StorageError, match=f"{file}: .* Make room"):
        in_process.run(*job, *overrides, f"output={tmp_path}")
    assert not list(tmp_path.rglob("*.draft"))
    assert outputs.differences(in_process.run(*job, f"output={tmp_path}").output, sound) == 0


def test_an_index_that_does_not_fit_is_not_kept(tmp_path):
    index = Quantizer.trained("IVF1,SQ8", torch.rand(40, 8), torch.device("cpu"))
    refusal = pytest.raises(StorageError, match=os.strerror(errno.EFBIG))
    with files_of_at_most(100), refusal:
        index.save(tmp_path / "index")
    assert list(tmp_path.iterdir()) == []


def test_mlflow_catches_up_after_an_outage_and_no_password_gets_out(
    job, without_ray, tmp_path, monkeypatch, caplog
):
    run = ["run", ROOT / "jobs/scd.yaml", *in_process.QUICK, *job, "methods=[base,finetune]"]
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{shell.free_port()}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        printed = command(*run, f"output={tmp_path}/never")
    assert "BLEU on test" in printed and caplog.text.count("MLflow failed") == 1
    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert "hunter2" not in printed + caplog.text and b"hunter2" not in stored

    def go_down(runs, run, rows):
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr("adaptmt.tracking.mirror.Mirror._log_hypotheses", go_down)
        command(*run, f"output={tmp_path}/part-way")
    assert outputs.tracked(tmp_path / "part-way/mlflow.db")["base"].status == "RUNNING"
    for name in ("never", "part-way"):
        command(*run, f"output={tmp_path / name}")
    whole, mended = (
        outputs.logged_steps(tmp_path / x / "mlflow.db") for x in ("never", "part-way")
    )
    assert whole == mended and {status for status, _ in whole.values()} == {"FINISHED"}


def test_an_interrupted_job_is_marked_so_and_continues_in_the_same_runs(
    job, without_ray, tmp_path, monkeypatch
):
    def interrupt(model, folder, save=Model.save):
        if list(tmp_path.glob("steps/stage-*/model")):
            raise KeyboardInterrupt
        save(model, folder)

    overrides = [*in_process.QUICK, *job, "methods=[base,finetune]", f"output={tmp_path}"]
    overrides.append("domains=[recipes,football]")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Model, "save", interrupt)
        finish(ROOT / "jobs/scd.yaml", overrides)
    before = outputs.tracked(tmp_path / "mlflow.db")
    assert [before[name].status for name in ("scd", "base")] == ["KILLED", "FINISHED"]
    finish(ROOT / "jobs/scd.yaml", overrides)
    after = outputs.tracked(tmp_path / "mlflow.db")
    assert {k: (x.id, x.status) for k, x in after.items()} == {
        name: (run.id, "FINISHED") for name, run in before.items()
    }


@pytest.mark.parametrize("sample", [False, True])
def test_decoding_splits_a_batch_that_has_no_room(t5, sample):
    def cramped(room):
        def scorer(sources):
            if len(sources) > room:
                raise torch.OutOfMemoryError
            return t5.scorer(sources)

        return scorer

    lines, settings = [source for source, _ in PAIRS[:11]], DecodeSettings(sample=sample)
    assert t5.translate(lines, settings, cramped(2)) == t5.translate(lines, settings)
    with pytest.raises(AdaptmtError, match="no room for even one sentence"):
        t5.translate(lines, settings, cramped(0))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_model_runs_no_code_of_its_own(model_folder, zipped, tmp_path):
    folder, sprung = model_folder("t5").copy(tmp_path / "model"), tmp_path / "sprung"
    weights = load_file(folder / "model.safetensors") | {"trap": Trap(sprung)}
    torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    (folder / "own.py").write_text(f"import os; os.mkdir({str(sprung)!r})")
    config = json.loads((folder / "config.json").read_bytes())
    config["auto_map"] = dict.fromkeys(["AutoConfig", "AutoModelForSeq2SeqLM"], "own.Model")
    (folder / "config.json").write_text(json.dumps(config))
    Model(ModelSource.find(str(folder)), "en", "de")
    (folder / "model.safetensors").unlink()
    with pytest.raises(AdaptmtError, match="holds more than tensors"):
        Model(ModelSource.find(str(folder)), "en", "de")
    assert not sprung.exists()
