"""Forks are tested in new processes, since pytest's own has threads."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import torch

import shell
import stores
from adaptmt.decoding.cores import after_each_batch, in_processes
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.errors import AdaptmtError, require
from adaptmt.retrieval import indexing
from adaptmt.retrieval.datastore import Datastore
from tiny_models import PAIRS, SOURCES

CPU = torch.device("cpu")
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
TWO_CORES = {**os.environ, "OMP_NUM_THREADS": "2", "MKL_DYNAMIC": "false"}
TWO_CORES.pop("TOKENIZERS_PARALLELISM", None)

PRELUDE = """
import multiprocessing, os, signal, sys, threading, time, torch
import adaptmt
from adaptmt.decoding.cores import in_processes
CPU = torch.device("cpu")
def is_forked():
    return os.getpid() not in in_processes(lambda _: os.getpid(), [1, 2], CPU)
"""

WHO_WORKS = """
import _thread, numpy
torch.ones(999, 999).sum(), numpy.ones((999, 999)) @ numpy.ones((999, 999))
print(is_forked(), is_forked())

try:
    in_processes(lambda _: os.kill(os.getpid(), signal.SIGKILL), [1, 2], CPU)
except adaptmt.AdaptmtError as error:
    print(error)

(timer := threading.Timer(600, print)).start()
print(is_forked())
timer.cancel(), timer.join()

_thread.start_new_thread(time.sleep, (600,))  # like a library's, `threading` does not know it
print(is_forked())
"""

LOADED_AND_FORKED = """
model, store, *lines = sys.argv[1:]
loaded = adaptmt.load(model, "en", "de", [store], batch_tokens=128)
forked = []
os.register_at_fork(after_in_parent=lambda: forked.append(True))
outputs = loaded.translate(lines)
print(bool(forked))

def translate(cores):
    if cores:
        torch.set_num_threads(cores)
    torch.ones(999, 999).sum()  # a tiny model may never need a second thread
    return loaded.translate(lines)

torch.ones(999, 999).sum()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(translate, [None, 2]).get(60) == [outputs] * 2)

torch.set_num_threads(1)
print(loaded.translate(lines) == outputs)
"""

BUSY_FOR_EVER = """
def work(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)
in_processes(work, [1, 2], CPU)
"""

COUNTING_FORKS = """
from adaptmt.cli.main import main
os.register_at_fork(after_in_parent=lambda: os.write(1, b"forked\\n"))
main()
"""


def python(script, *arguments):
    return [sys.executable, "-W", "default::DeprecationWarning", "-c", PRELUDE + script, *arguments]


def printed_by(script, *arguments):
    done = shell.call(*python(script, *arguments), env=TWO_CORES)
    assert "multi-threaded" not in done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def two_cores():
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(1)


@pytest.fixture
def indexed_store(t5, tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "MAX_EXACT_KEYS", 0)
    stores.build(t5, PAIRS, tmp_path)
    assert Datastore.open(tmp_path).index
    return tmp_path


def test_two_cores_give_what_one_gives(t5, two_cores, indexed_store):
    adapted, options = stores.adapted(t5, indexed_store), DecodeSettings(batch_tokens=128)
    examples = t5.tokenizer.examples(PAIRS)
    outputs, states = adapted.translate(SOURCES[:6], options), t5.states(examples)
    torch.set_num_threads(1)
    assert adapted.translate(SOURCES[:6], options) == outputs
    torch.testing.assert_close(t5.states(examples), states)
    torch.set_num_threads(2)


def test_an_error_in_a_batch_reaches_the_caller(two_cores):
    with pytest.raises(AdaptmtError, match="odd"):
        in_processes(lambda number: require(number % 2 == 0, "odd"), [2, 3, 4], CPU)


@pytest.mark.parametrize("batches", [[1], [1, 2, 3]])
def test_a_display_is_redrawn_after_each_batch(two_cores, batches):
    redrawn = []
    with after_each_batch.set(lambda: redrawn.append(True)):
        assert in_processes(abs, batches, CPU) == batches
    assert len(redrawn) == len(batches)


@forks
def test_only_a_process_with_one_thread_forks_and_a_killed_fork_is_an_error():
    alone, killed, *with_a_thread = printed_by(WHO_WORKS)
    assert alone == "True True" and with_a_thread == ["False", "False"]
    assert "was killed" in killed


@forks
@pytest.mark.slow
def test_a_loaded_translator_forks_and_works_in_a_users_pool(model_folder, indexed_store):
    found = printed_by(LOADED_AND_FORKED, model_folder("t5"), indexed_store, *SOURCES[:6])
    assert found == ["True"] * 3


@forks
@pytest.mark.slow
def test_translate_forks_while_it_shows_its_progress(model_folder, tmp_path):
    (tmp_path / "in").write_text("".join(f"{line} {SOURCES[0]}\n" for line in SOURCES))
    options = ["--model", model_folder("t5"), "--src=en", "--tgt=de", "--beam=32"]
    words = python(COUNTING_FORKS, "translate", *options, "-i", "in", "-o", "out")
    screen, terminal = pty.openpty()
    environment, shown = TWO_CORES | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        words, stdout=terminal, stderr=terminal, cwd=tmp_path, env=environment
    ) as process:
        os.close(terminal)
        with os.fdopen(screen, "rb", 0) as file, suppress(OSError):  # how a terminal ends
            while block := file.read(4096):
                shown += block
    assert process.returncode == 0 and f"of {len(SOURCES)} segments".encode() in shown, shown
    assert b"forked" in shown and b"multi-threaded" not in shown


@forks
def test_no_process_outlives_a_killed_parent():
    with subprocess.Popen(python(BUSY_FOR_EVER), stdout=subprocess.PIPE, env=TWO_CORES) as parent:
        children = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        assert {each.ppid() for each in children} == {parent.pid}
        parent.kill()
        try:
            assert parent.communicate(timeout=30)[0] == b""  # ends once none holds the pipe
        except subprocess.TimeoutExpired:
            for each in children:
                each.kill()
            raise
