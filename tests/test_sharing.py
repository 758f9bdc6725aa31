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
from adaptmt.experiments.errands import Dispatcher
from adaptmt.experiments.scheduler import execute, unfinished
from adaptmt.experiments.step import in_order
from adaptmt.experiments.store import Store, summary_of
from adaptmt.storage import claims
from adaptmt.storage.bucket import Bucket, _client
from adaptmt.storage.places import located, shown
from letters import Letters

GOAL = Letters("cd", Letters("ab"))
HOLD = """
import sys, time
from adaptmt.storage import claims
from adaptmt.storage.places import located
claims.LEASE_SECONDS = 2
with claims.Claims(located(sys.argv[1]) / "steps/.jobs").holding(sys.argv[2]):
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(Bucket, "poll_seconds", 0.2)


def test_no_name_is_given_to_two_jobs(output):
    names, all_asked = [str(number) for number in range(24)], threading.Barrier(4, timeout=30)

    def job(_):
        with Store(output).claims as own:
            taken = [name for size in (16, 8, 4) for name in own.take(names[size:], most=2)]
            taken += own.take(names)
            all_asked.wait()
            return set(taken)

    with ThreadPoolExecutor(4) as pool:
        assert Counter(name for each in pool.map(job, range(4)) for name in each) == Counter(names)


def test_two_jobs_build_what_they_share_once(output):
    goals, built, both_ready = [Letters(x, GOAL) for x in ("ef", "gh")], [], threading.Barrier(2)

    def job(goal):
        def run(lane, wave):
            time.sleep(0.3)
            built.extend(part.target.name for part in unfinished(wave))
            in_process.Runner(store)(lane, wave)

        store = Store(output)
        both_ready.wait()
        list(execute(in_order([goal]), store, run))
        return summary_of(goal, store.root)["text"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(job, goals)) == ["abcdef", "abcdgh"]
    assert sorted(built) == list("abcdefgh")


@pytest.mark.parametrize("action", ["begin", "discard", "drop_checkpoint"])
def test_a_job_leaves_anothers_download_into_their_cache_alone(action, bucket):
    output, step, event = located(f"{bucket}/run"), Letters("a"), "after-call.s3.GetObject"
    worker, onlooker, pending = Store(output), Store(output), [action]
    with worker.claims:
        (part,) = worker.begin(step)
        Dispatcher(worker, shares_disk=True).errand(part).run()

    def meanwhile(**_):
        if pending:
            getattr(worker, pending.pop())(step)

    _client().meta.events.register(event, meanwhile)
    try:
        assert not onlooker.is_done(step) and not pending
    finally:
        _client().meta.events.unregister(event, meanwhile)
    in_process.finish([[step]], onlooker)
    assert summary_of(step, onlooker.root) == {"text": "a"}


@pytest.mark.parametrize("machine", ["this", "another"])
def test_a_claim_lasts_while_its_holder_lives_and_no_longer(output, machine, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        if machine == "another":  # whose locks we cannot see
            patch.setenv("TMPDIR", str(tmp_path))
        command = [sys.executable, "-c", HOLD, shown(output), GOAL.name]
        holder = subprocess.Popen(command, stdout=subprocess.PIPE)
    with holder, Store(output).claims as own:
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
    sleeper, other, step = Store(output), Store(output), Letters("a")

    def oversleep(lane, wave):
        errand = Dispatcher(sleeper, shares_disk=True).errand(*unfinished(wave))
        with monkeypatch.context() as patch:
            patch.setattr(claims, "_is_dead", lambda key, holder: True)
            in_process.finish([[step]], other)
        stored = other.storage.sizes(step.folder(other.root))
        with pytest.raises(StorageError):
            errand.run()
        assert other.storage.sizes(step.folder(other.root)) == stored

    with pytest.raises(StorageError, match="another has taken over"):
        list(execute([step], sleeper, oversleep))
    assert Store(output).is_done(step)


def test_the_same_job_twice_at_once_is_tracked_once(without_ray, model_folder, tmp_path):
    job = [f"model={model_folder('marian')}", *in_process.QUICK, "methods=[base,finetune]"]
    job += ["domains=[recipes]", "train.dropout=0"]
    with ThreadPoolExecutor(2) as pool:
        overrides = [*job, f"output={tmp_path}/both"]
        first, second = pool.map(finish, [shell.ROOT / "jobs/scd.yaml"] * 2, [overrides] * 2)
    assert first.rows == second.rows == in_process.run(*job, f"output={tmp_path}/alone").rows
    runs = outputs.logged_steps(tmp_path / "both/mlflow.db")
    assert [status for status, _ in runs.values()] == ["FINISHED"] * 3
