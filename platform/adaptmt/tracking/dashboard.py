"""`adaptmt ui`: links to the ready-made views, and a server for them on loopback."""

import os
import socket
import sys
from typing import NoReturn

from mlflow.exceptions import MlflowException

from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.location import Location
from adaptmt.tracking import server, views
from adaptmt.tracking.runs import MlflowRuns

MOST_LINKS = 5
PAGE = 100  # runs. The browser keeps this setting, so no view can change it


def show(output: Location, port: int) -> None:
    require(
        server.is_tracked(output), f"{output} holds no {server.DATABASE}: run a job into it first."
    )
    runs, address = MlflowRuns(output), server.team_url() or f"http://127.0.0.1:{port}"
    try:
        shown = [views.publish(runs, each) for each in runs.parents()[:MOST_LINKS]]
    except MlflowException as error:
        raise AdaptmtError(f"MLflow failed: {server.cause_of(error)}") from None
    require(bool(shown), f"MLflow has no runs of {output}: run a job into it first.")
    if not server.team_url():
        _require_free(port)
    for view in shown:
        has_namesake = [each.name for each in shown].count(view.name) > 1
        started = f", started {view.started:%Y-%m-%d %H:%M:%S}" * has_namesake
        print(f"{view.name}{started}: {address}{view.link}")
    if any(view.runs > PAGE for view in shown):
        print(
            f"MLflow loads the best {PAGE} runs. For all, raise 'Runs per request' below the list."
        )
    if not server.team_url():
        print("The server takes a few seconds to start. Ctrl-C stops it.", flush=True)
        _serve(output, port)


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise AdaptmtError(f"cannot use port {port}: {error.strerror}. Set --port.") from None


def _serve(output: Location, port: int) -> NoReturn:
    """Become the server. The URI may hold a password, so it stays off the command line."""
    options = {
        "--app-name": "adaptmt",
        "--default-artifact-root": server.artifacts_uri(output),
        "--host": "127.0.0.1",
        "--port": port,
        "--workers": 1,
    }
    command = [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts"]
    command += [f"{name}={value}" for name, value in options.items()]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": server.team_uri() or server.local_uri(output),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    os.execve(sys.executable, command, os.environ | settings)
