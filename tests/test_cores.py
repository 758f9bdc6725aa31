import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch

import stores
from adaptmt.decoding import cores
from adaptmt.decoding.cores import in_processes
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import AdaptmtError, require
from adaptmt.knn import indexing
from adaptmt.knn.datastore import Datastore
from adaptmt.runtime.resources import Allocation
from tiny_models import PAIRS, SOURCES

CPU = torch.device("cpu")
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

BUSY_FOR_EVER = """
import os, time, torch
from adaptmt.decoding.cores import in_processes
torch.set_num_threads(2)
def work(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)
in_processes(work, [1, 2], torch.device("cpu"))
"""


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(cores, "_may_fork", sys.platform == "linux")  # other tests start Ray here
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)


def test_two_cores_give_what_one_gives(t5, two_cores, tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "MAX_EXACT_KEYS", 0)
    stores.build(t5, PAIRS, tmp_path)  # and so torch and FAISS have started their threads
    assert Datastore.open(tmp_path).index
    adapted, options = stores.adapted(t5, tmp_path), DecodeSettings(batch_tokens=128)
    examples = t5.vocabulary.examples(PAIRS)
    outputs, states = adapted.translate(SOURCES[:6], options), t5.states(examples)
    torch.set_num_threads(1)
    assert adapted.translate(SOURCES[:6], options) == outputs
    torch.testing.assert_close(t5.states(examples), states)
    torch.set_num_threads(2)


def test_a_ray_worker_never_forks(two_cores, monkeypatch):
    monkeypatch.setattr(cores, "_may_fork", True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that it is restored
    Allocation(workers=1, cpus=2, gpus=0).adopt()
    assert in_processes(lambda _: os.getpid(), [1, 2], CPU) == [os.getpid()] * 2


def test_an_error_in_a_batch_reaches_the_caller(two_cores):
    with pytest.raises(AdaptmtError, match="odd"):
        in_processes(lambda number: require(number % 2 == 0, "odd"), [2, 3, 4], CPU)


@forks
def test_a_killed_process_is_an_error_and_no_hang(two_cores):
    with pytest.raises(AdaptmtError, match="was killed"):
        in_processes(lambda _: os.kill(os.getpid(), signal.SIGKILL), [1, 2], CPU)


@forks
def test_no_process_outlives_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", BUSY_FOR_EVER], stdout=subprocess.PIPE) as parent:
        children = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
        try:
            assert parent.communicate(timeout=30)[0] == b""  # ends once none holds the pipe
        except subprocess.TimeoutExpired:
            for each in children:
                each.kill()
            raise
