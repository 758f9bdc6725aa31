"""Where runs are tracked."""

import os
import re
from pathlib import Path
from urllib.parse import quote

DATABASE, ARTIFACTS = "mlflow.db", "mlflow-artifacts"


def team_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def team_url() -> str | None:
    """The address to show, if the URI is that of a server and not of a database."""
    uri = team_uri() or ""
    return without_credentials(uri).rstrip("/") if re.match("https?://", uri) else None


def is_tracked(output: Path) -> bool:
    return bool(team_uri()) or (output / DATABASE).is_file()


def local_uri(output: Path) -> str:
    return f"sqlite:///{quote(str(output.resolve() / DATABASE))}"


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)\S*@", "", text)


def cause_of(error: Exception) -> str:
    return without_credentials(str(error).splitlines()[0])
