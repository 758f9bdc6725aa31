"""Calling adaptmt as a user does."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
from typer.testing import CliRunner

from adaptmt.cli import app

ROOT = Path(__file__).parents[1]
ADAPTMT = [sys.executable, "-m", "adaptmt"]
TIMEOUT = 400


def call(*words, ok=True, **options):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, encoding="utf-8", timeout=TIMEOUT, **options
    )
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done


def adaptmt(*arguments, **options):
    done = call(*ADAPTMT, *arguments, **options)
    assert "Traceback" not in done.stderr
    return done


def command(*arguments):
    """In this process, which spares the imports. An error is raised, and not printed."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@contextlib.contextmanager
def background(*words, log, **options):
    """Ends the process and its descendants on the way out."""
    with log.open("w") as file:
        process = psutil.Popen(
            list(map(str, words)), stdout=file, stderr=subprocess.STDOUT, **options
        )
    try:
        yield process
    finally:
        family = family_of(process)
        for each in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        psutil.wait_procs(family, timeout=5)


def family_of(process):
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def sockets_of(process):
    found = []
    for each in family_of(process):
        with contextlib.suppress(psutil.Error):
            found += each.net_connections()
    return found


def wait_for(condition, seconds=TIMEOUT):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def results_of(output):
    return [json.loads(line) for line in (output / "results.jsonl").read_bytes().splitlines()]
