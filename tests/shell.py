"""Calling adaptmt as a user does."""

import contextlib
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
from typer.testing import CliRunner

from adaptmt.cli.main import app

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
    # A shell's `make test &` ignores Ctrl-C, and the process would inherit that.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("w") as file:
        process = psutil.Popen(
            list(map(str, words)), stdout=file, stderr=subprocess.STDOUT, **options
        )
    try:
        yield process
    finally:
        end(family_of(process))
        process.poll()


def end(family):
    for each in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    survivors(family, 5)


def family_of(process):
    try:
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def titled(process, title):
    """Ray names a worker's process after what it is running."""
    found = []
    for each in family_of(process):
        with contextlib.suppress(psutil.Error):
            found += [each] * bool(re.match(title, " ".join(each.cmdline())))
    return found


def survivors(family, seconds=30):
    def left():
        return [each for each in family if _is_running(each)]

    with contextlib.suppress(AssertionError):
        wait_for(lambda: not left(), seconds)
    return left()


def _is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def sockets_of(process):
    found = []
    for each in family_of(process):
        with contextlib.suppress(psutil.Error):
            found += each.net_connections()
    return found


def wait_for(condition, seconds=TIMEOUT, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_open(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def results_of(output):
    return [json.loads(line) for line in (output / "results.jsonl").read_bytes().splitlines()]
