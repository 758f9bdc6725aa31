"""Where runs are tracked, and the dashboard over a local record."""

import os
import re
import sys
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote

from adaptmt.errors import require

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"


def team_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def local_uri(output: Path) -> str:
    return f"sqlite:///{quote(str(output.resolve() / DATABASE))}"


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)\S*@", "", text)


def serve(output: Path, port: int) -> NoReturn:
    """Become an MLflow server on loopback."""
    require(
        (output / DATABASE).is_file(), f"{output} holds no {DATABASE}: run a job into it first."
    )
    print(f"The dashboard will be at http://127.0.0.1:{port}. Ctrl-C stops it.", flush=True)
    options = {
        "--backend-store-uri": local_uri(output),
        "--default-artifact-root": (output.resolve() / ARTIFACTS).as_uri(),
        "--host": "127.0.0.1",
        "--port": port,
        "--workers": 1,
    }
    command = [sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts"]
    command += [f"{name}={value}" for name, value in options.items()]
    os.execve(sys.executable, command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
