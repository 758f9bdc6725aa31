"""Kill a tiny job at random moments, and compare each rerun with an undisturbed run.

It takes about a minute a kill, so it is no part of the suite: python tests/random_kills.py
"""

import json
import os
import random
import signal
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import typer

import clusters
import conftest  # noqa: F401  (the settings that keep the libraries offline)
import in_process
import outputs
import shell
import tiny_models
from adaptmt.storage.files import remove
from adaptmt.storage.paths import file_sizes

JOB = [
    *in_process.QUICK,
    "methods=[base,scd,iter-knn]",
    "domains=[recipes,football]",
    "train.steps=60",
    "train.checkpoint_minutes=0.002",
    "knn.rounds=1",
]
VICTIMS = ("the driver", "every process", "a worker", "SIGTERM")
CLUSTER = []
ONE_AT_A_TIME = threading.Lock()  # for MLflow's client


def main(kills: int = 30, seed: int = 0, ctrl_c: bool = False, nodes: bool = False):
    """With --ctrl-c the job is interrupted instead. With --nodes it loses one of two GPU nodes."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["ADAPTMT_CACHE"] = str(home / "cache")
        if nodes:
            CLUSTER.append(stack.enter_context(clusters.three_nodes(home)))
            JOB.append("train.batches_per_step=2")
        (home / "model").mkdir()
        tiny_models.build("flan-t5", home / "model")
        with started(home, "undisturbed") as process:
            began, changes = time.monotonic(), 0
            while process.poll() is None:
                changes += await_change(process, home / "undisturbed")
            seconds = time.monotonic() - began
        assert process.returncode == 0, (home / "undisturbed.log").read_text()
        print(f"Undisturbed: {seconds:.0f} s, with {changes} changes seen", flush=True)

        def trial(number):
            # Most of the time goes to starting workers, so half the kills follow a write instead.
            chance = random.Random(f"{seed} {number}")
            moment = chance.randrange(1, changes) if number % 2 else chance.uniform(0, seconds)
            victim = "Ctrl-C" if ctrl_c else "a node" if nodes else chance.choice(VICTIMS)
            while not (note := disturb(home, f"run-{number}", moment, victim)):
                moment = type(moment)(moment * 0.9)  # this run was quicker, and had finished
            verdict = rerun(home, f"run-{number}")
            print(f"{number:2} {note}: {verdict}", flush=True)
            return verdict == "same"

        with ThreadPoolExecutor(1 if nodes else 2) as pool:
            same = sum(pool.map(trial, range(kills)))
    print(f"{same} of {kills} reruns gave the same weights, keys, scores and MLflow record.")
    raise typer.Exit(same < kills)


def started(home, name):
    models = [f"{key}={home / 'model'}" for key in ("model", "reverse_model")]
    command = [*shell.ADAPTMT, "demo", *models, *JOB, f"output={home / name}"]
    one_core = os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 1})}
    environment = CLUSTER[0].for_joining if CLUSTER else one_core
    return shell.background(*command, log=home / f"{name}.log", env=environment, process_group=0)


def await_change(process, output):
    before = set(file_sizes(output))
    shell.wait_for(
        lambda: set(file_sizes(output)) != before or process.poll() is not None, pause=0.01
    )
    return process.poll() is None


def disturb(home, name, moment, victim):
    """`moment` is in seconds, or else a number of changes to the output's files."""
    remove(home / name)
    with started(home, name) as process:
        if isinstance(moment, float):
            time.sleep(moment)
        else:
            for _ in range(moment):
                await_change(process, home / name)
        family, began = shell.family_of(process), time.monotonic()
        if process.poll() is not None:
            return None
        if victim == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        elif victim == "a node":
            CLUSTER[0].tell("remove")
        elif victim == "SIGTERM":
            process.terminate()
        elif victim == "a worker":  # or, before there is one, nothing
            shell.end(shell.titled(process, "ray::RayTrainWorker")[:1])
        else:
            shell.end(family[: 1 if victim == "the driver" else None])
        status = process.wait()
        if victim == "a node":
            CLUSTER[0].tell("add")
        assert not status or victim not in ("a node", "a worker"), (
            home / f"{name}.log"
        ).read_text()
        note = f"{victim} with {len(list(home.glob(f'{name}/steps/*/manifest.json')))} steps done"
        if victim in ("Ctrl-C", "SIGTERM"):
            seconds, left = time.monotonic() - began, shell.survivors(family, 1)
            drafts = len(list((home / name).rglob("*.draft*")))
            note += f", status {status} in {seconds:.1f} s, {len(left)} processes, {drafts} drafts"
        return note


def rerun(home, name):
    with started(home, name) as process:
        if process.wait():
            return f"failed: {(home / f'{name}.log').read_text()[-2000:]}"
    pair = home / name, home / "undisturbed"
    with ONE_AT_A_TIME:
        try:
            gap = outputs.differences(*pair)
            ours, theirs = (
                {k: (x.status, x.metrics) for k, x in outputs.tracked(each / "mlflow.db").items()}
                for each in pair
            )
        except AssertionError:
            return f"differs: {traceback.format_exc(limit=-1)}"
    return f"weights differ by {gap}" if gap else "same" if ours == theirs else "MLflow differs"


if __name__ == "__main__":
    typer.run(main)
