"""Where runs are tracked."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from adaptmt.storage.location import Location
from adaptmt.storage.node_cache import cache
from adaptmt.storage.paths import is_file
from adaptmt.storage.secrets import without_credentials

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"


def team_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def team_url() -> str | None:
    """Return the address to show, if the URI is that of a server and not of a database."""
    uri = team_uri() or ""
    return without_credentials(uri).rstrip("/") if re.match("https?://", uri) else None


def is_tracked(output: Location) -> bool:
    return bool(team_uri()) or is_file(database(output))


def database(output: Location) -> Path:
    return _kept_locally(output) / DATABASE


def artifacts_uri(output: Location) -> str:
    return (_kept_locally(output) / ARTIFACTS).as_uri()


def local_uri(output: Location) -> str:
    return sqlite_uri(database(output))


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def cause_of(error: Exception) -> str:
    return without_credentials(str(error).strip().partition("\n")[0] or repr(error))


def _kept_locally(output: Location) -> Path:
    """A database cannot lie in S3."""
    return cache() / "local" / output.path if output.is_remote else output.path.resolve()
