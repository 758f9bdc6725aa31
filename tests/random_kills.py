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
MOST_CHANGES = 12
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
            assert process.wait() == 0, (home / "undisturbed.log").read_text()
        steps = steps_done(home / "undisturbed")

        def trial(number):
            chance = random.Random(f"{seed} {number}")
            done, changes = chance.randrange(steps), chance.randrange(MOST_CHANGES)
            victim = "Ctrl-C" if ctrl_c else "a node" if nodes else chance.choice(VICTIMS)
            while not (note := disturb(home, f"run-{number}", done, changes, victim)):
                done -= 1  # the job had finished by then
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


def steps_done(output):
    return len(list(output.glob("steps/*/manifest.json")))


def disturb(home, name, done, changes, victim):
    """It strikes once so many steps are done, and the output's files have changed so often more."""
    remove(home / name)
    with started(home, name) as process:
        shell.wait_for(lambda: steps_done(home / name) >= done or process.poll() is not None)
        for _ in range(changes):
            await_change(process, home / name)
        family, began = shell.family_of(process), time.monotonic()
        note = f"{victim} with {steps_done(home / name)} steps done"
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
