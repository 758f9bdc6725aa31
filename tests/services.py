"""Real services on loopback: MinIO for S3, and an MLflow tracking server."""

import contextlib
import os
import shutil
import sys
import urllib.request

import pytest

import shell


@contextlib.contextmanager
def s3(folder):
    """Yields its URL."""
    minio = shutil.which("minio") or shutil.which(shell.ROOT / ".minio/bin/minio")
    if not minio:
        pytest.skip("needs MinIO, which `make minio` installs")
    address = f"127.0.0.1:{shell.free_port()}"
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",  # or it would call home
        "MINIO_CI_CD": "1",  # sets aside less memory
    }
    command = [minio, "server", "--quiet", "--address", address, folder / "objects"]
    with _answering(f"http://{address}/minio/health/cluster", command, folder, settings):
        yield f"http://{address}"


@contextlib.contextmanager
def mlflow(folder, artifacts):
    """Yields its URL. Clients reach the artifacts only through its proxy."""
    port = shell.free_port()
    command = [sys.executable, "-m", "mlflow", "server", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/db", "--artifacts-destination", artifacts]
    settings = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with _answering(f"http://127.0.0.1:{port}/health", command, folder, settings):
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def _answering(url, command, folder, settings):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def answers():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(OSError):
            return opener.open(url).status == 200

    with shell.background(*command, log=(log := folder / "log"), env=settings) as process:
        shell.wait_for(answers)
        yield
