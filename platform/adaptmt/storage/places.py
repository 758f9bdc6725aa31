"""An `s3://` URI goes by the local path of its copy, and is shown to users as the URI again."""

import os
import re
from pathlib import Path

from adaptmt.errors import require

SCHEME = "s3://"
# A node's workers have copies of their own, which may be evicted.
DRIVER, WORKERS = "s3", "workers"
USER_AND_PASSWORD = re.compile(r"(?:(?<=://)|(?<=\bs3:/))[^\s/:]*(?::\S*)?@")
SECRET_IN_QUERY = re.compile(r"(?i)([?&][\w-]*(?:key|password|secret|signature|token)\w*=)[^&\s]+")


def cache() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "adaptmt")
    return Path(os.environ.get("ADAPTMT_CACHE") or usual).expanduser().resolve()


def located(place: str | os.PathLike[str]) -> Path:
    """Of a path or a URI, even one in which `Path` has folded the two slashes."""
    path = Path(place)
    if not _is_uri(path):
        return path.expanduser()
    scheme, *names = path.parts
    require(scheme.lower() == "s3:", f"{scheme}// is not supported: give a path or an s3:// URI.")
    require(
        bool(names and re.fullmatch(r"\w[\w.-]*", names[0])) and "?" not in str(path),
        "write s3://BUCKET/PATH, and leave credentials to the AWS_* variables or to a role.",
    )
    require(".." not in names, "an s3:// URI cannot hold `..`.")
    return cache().joinpath(DRIVER, *names)


def local_only(place: Path) -> Path:
    path = located(place)
    require(not copies_above(path), f"{shown(path)}: this command needs a path on a disk there.")
    return path


def kept_locally(output: Path) -> Path:
    """Where an output has what cannot lie in S3, such as a database."""
    copies = copies_above(output)
    return cache() / "local" / output.relative_to(copies) if copies else output.resolve()


def copies_above(path: Path) -> Path | None:
    """The folder that stands for `s3://` in this path, if there is one."""
    top = cache()
    return next((top / x for x in (DRIVER, WORKERS) if path.is_relative_to(top / x)), None)


def shown(text: object) -> str:
    """With URIs for the paths of copies, and with no credentials."""
    copies = re.escape(f"{cache()}{os.sep}") + f"(?:{DRIVER}|{WORKERS})" + re.escape(os.sep)
    return without_credentials(re.sub(copies, SCHEME, str(text)))


def without_credentials(text: str) -> str:
    return SECRET_IN_QUERY.sub(r"\1", USER_AND_PASSWORD.sub("", text))


def _is_uri(path: Path) -> bool:
    return bool(path.parts and re.fullmatch(r"[a-zA-Z]\w+:", path.parts[0]))
