"""Jobs that share an output, in a folder and in S3."""

import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import in_process
import outputs
import shell
from adaptmt.cli.run import finish
from adaptmt.errors import StorageError
from adaptmt.storage import s3
from adaptmt.storage.location import locate
from adaptmt.storage.s3 import S3Location
from adaptmt.workflow import leases
from adaptmt.workflow.artifacts import ArtifactStore
from letters import Letters

GOAL = Letters("cd", Letters("ab"))
HOLD = """
import sys, time
from adaptmt.storage.location import locate
from adaptmt.workflow import leases
leases.LEASE_SECONDS = 2
with leases.Leases(locate(sys.argv[1]) / "steps/.jobs").holding(sys.argv[2]):
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(S3Location, "poll_seconds", 0.2)


def test_no_name_is_given_to_two_jobs(output):
    names, all_asked = [str(number) for number in range(24)], threading.Barrier(4, timeout=30)

    def job(_):
        with ArtifactStore(output).leases as own:
            taken = [name for size in (16, 8, 4) for name in own.take(names[size : size + 2])]
            taken += own.take(names)
            all_asked.wait()
            return set(taken)

    with ThreadPoolExecutor(4) as pool:
        assert Counter(name for each in pool.map(job, range(4)) for name in each) == Counter(names)


def test_two_jobs_build_what_they_share_once(output):
    goals, built, both_ready = [Letters(x, GOAL) for x in ("ef", "gh")], [], threading.Barrier(2)

    class Slow(in_process.Executor):
        def run_task(self, leased):
            time.sleep(0.15)
            built.append(leased.task.target)
            leased.run()

    def job(goal):
        store = ArtifactStore(output)
        both_ready.wait()
        in_process.finish([goal], store, Slow())
        return store.summary(goal)["text"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(job, goals)) == ["abcdef", "abcdgh"]
    assert sorted(built) == list("abcdefgh")


@pytest.mark.parametrize("action", ["begin", "discard", "drop_checkpoint"])
def test_a_job_leaves_anothers_download_into_their_cache_alone(action, bucket, monkeypatch):
    output, step = locate(f"{bucket}/run"), Letters("a")
    worker, onlooker, pending = ArtifactStore(output), ArtifactStore(output), [action]
    with worker.leases:
        worker.begin(step)[0].run()

    def meanwhile(*arguments, original=s3._in_threads):
        if pending and arguments[0].__name__ == "get_piece":
            getattr(worker, pending.pop())(step)
        original(*arguments)

    monkeypatch.setattr(s3, "_in_threads", meanwhile)
    onlooker.begin(step)
    assert not pending
    in_process.finish([step], onlooker)
    assert onlooker.summary(step) == {"text": "a"}


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_lease_lasts_while_its_holder_lives_and_no_longer(output, machine, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        if machine == "another":  # whose locks we cannot see
            patch.setenv("TMPDIR", str(tmp_path))
        command = [sys.executable, "-c", HOLD, str(output), GOAL.name]
        holder = subprocess.Popen(command, stdout=subprocess.PIPE)
    with holder, ArtifactStore(output).leases as own:
        try:
            holder.stdout.readline()
            time.sleep(2.5 * (machine == "another"))  # longer than one lease
            assert own.take([GOAL.name, "other"]) == ["other"]
            assert f"process {holder.pid}" in own.others_in_words()
        finally:
            holder.kill()
        holder.wait()
        assert shell.wait_for(lambda: own.take([GOAL.name]), 20 * (machine == "another"))


def test_a_job_that_was_taken_for_dead_stores_nothing_more(output, monkeypatch):
    sleeper, other, step = ArtifactStore(output), ArtifactStore(output), Letters("a")

    class Oversleeping(in_process.Executor):
        def run_task(self, leased):
            with monkeypatch.context() as patch:
                patch.setattr(leases, "_is_dead", lambda key, holder: True)
                in_process.finish([step], other)
            stored = other.location(step).sizes()
            with pytest.raises(StorageError):
                leased.run()
            assert other.location(step).sizes() == stored

    with pytest.raises(StorageError, match="another has taken over"):
        in_process.finish([step], sleeper, Oversleeping())
    assert ArtifactStore(output).is_done(step)


def test_the_same_job_twice_at_once_is_tracked_once(without_ray, model_folder, tmp_path):
    job = [f"model={model_folder('marian')}", *in_process.QUICK, "methods=[base,finetune]"]
    job += ["domains=[recipes]", "train.dropout=0"]
    with ThreadPoolExecutor(2) as pool:
        overrides = [*job, f"output={tmp_path}/both"]
        first, second = pool.map(finish, [shell.ROOT / "jobs/scd.yaml"] * 2, [overrides] * 2)
    alone = in_process.run(*job, f"output={tmp_path}/alone").rows
    assert first.rows == second.rows == [each | {"job": first.rows[0]["job"]} for each in alone]
    runs = outputs.logged_steps(tmp_path / "both/mlflow.db")
    assert [status for status, _ in runs.values()] == ["FINISHED"] * 3
