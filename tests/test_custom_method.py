"""A user's own method, as the docs show it."""

import pickle
import re
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import in_process
from adaptmt.errors import AdaptmtError
from adaptmt.methods import custom
from in_process import final, weights_of
from shell import ROOT, command

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/own-method.md").read_text(), re.S)[1]
WORKER = """
import pickle, sys
from pathlib import Path
import torch
from torch import distributed

rank, folder = int(sys.argv[1]), Path(sys.argv[2])
torch.set_num_threads(1)
distributed.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
pickle.loads((folder / "work").read_bytes())(target=folder / "model")
distributed.destroy_process_group()
"""


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "rehearse.py").write_text(EXAMPLE)
    return path


@pytest.fixture
def job(model_folder, file, tmp_path):
    keys = [f"model={model_folder('t5')}", "domains=[recipes,tenancy]", "eval.stages=last"]
    return [*keys, f"methods=[{file}]", f"output={tmp_path / 'output'}"]


def test_it_trains_and_is_reported_without_its_file(job, file):
    variant = f"variants.frozen={{method: {file}, custom.pull: 1}}"
    done = in_process.run(*job, f"methods=[finetune,{file}]", variant)
    assert "rehearsal" in final(done, "rehearse").losses(done.store)[0]
    first = final(done, "frozen").parent.source(done.store).all_files()
    torch.testing.assert_close(weights_of(done, "frozen"), load_file(first / "model.safetensors"))
    file.unlink()
    command("report", done.output)
    assert "rehearse" in (done.output / "report.html").read_text()


@pytest.mark.slow
def test_two_workers_without_the_file_stop_where_one_does(job, file, tmp_path, monkeypatch):
    keys = [
        "train={steps: null, batches_per_step: 3, patience: 1}",
        "custom={old_pairs: 20, pull: 0.2}",
    ]
    done = in_process.run(*job, *keys)
    stage = final(done, "rehearse")
    (tmp_path / "work").write_bytes(pickle.dumps(stage.tasks(done.store)[0].work))
    file.unlink()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, x, tmp_path]) for x in "01"]
    assert [each.wait() for each in workers] == [0, 0]
    assert len((tmp_path / "losses.jsonl").read_text().splitlines()) == len(
        stage.losses(done.store)
    )
    shared = load_file(tmp_path / "model" / "model.safetensors")
    torch.testing.assert_close(shared, weights_of(done, "rehearse"), atol=3e-4, rtol=0)


def test_its_text_and_its_settings_name_its_stages_and_its_place_does_not(job, file, tmp_path):
    def name(*overrides):
        return in_process.plan(*job, *overrides).runs[0].systems[2].weights.name

    (tmp_path / "moved").mkdir()
    first = name()
    assert (
        first == name(f"methods=[{file.copy_into(tmp_path / 'moved')}]") == name("custom.alpha=1")
    )
    assert first != name("custom.alpha=2")
    file.write_text(EXAMPLE.replace("ratio=0.5", "ratio=0.6"))
    assert first != name()


def test_a_package_offers_it_by_an_entry_point(job, tmp_path, monkeypatch, request):
    (record := tmp_path / "mine-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[adaptmt.methods]\npractise = rehearse\n")
    monkeypatch.syspath_prepend(tmp_path)
    custom.installed.cache_clear()
    request.addfinalizer(custom.installed.cache_clear)
    (by_name,), (by_file,) = (in_process.plan(*job, *x).runs for x in (["methods=[practise]"], []))
    assert (by_name.method, by_name.identity) == ("practise", by_file.identity)


@pytest.mark.parametrize(
    ("edit", "override", "message"),
    [
        (("if not old:", "if not old"), "seed=0", r"rehearse.py, line 15: SyntaxError"),
        (("settings.alpha", "settings.beta"), "seed=0", r"rehearse.py, line 25: AttributeError"),
        (("def objective", "def loss"), "seed=0", "rehearse.py defines no function objective"),
        (("", ""), "custom.alhpa=1", "Did you mean 'custom.alpha'"),
        (("", ""), "custom.alpha=much", r"custom.alpha, of .*rehearse.py: .* valid number"),
        (("", ""), "methods=[missing.py]", "missing.py: No such file"),
    ],
)
def test_a_fault_names_its_place(job, file, edit, override, message):
    file.write_text(EXAMPLE.replace(*edit))
    with pytest.raises(AdaptmtError, match=message):
        in_process.run(*job, override)
