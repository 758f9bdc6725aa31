"""Writing files so that a reader sees all of one or none of it."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from adaptmt.errors import AdaptmtError, DamagedError, StorageError
from adaptmt.storage.paths import is_dir

DRAFT_SUFFIX = ".draft"
NO_ROOM = [os.strerror(each) for each in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or folder, which becomes `path` if the block succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{DRAFT_SUFFIX}")
    try:
        with full_disk_named(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            draft.replace(path)
    finally:
        remove(draft)


def is_draft(path: Path) -> bool:
    return any(name.startswith(".") and name.endswith(DRAFT_SUFFIX) for name in path.parts)


@contextmanager
def full_disk_named(path: Path) -> Iterator[None]:
    """torch, safetensors and FAISS each bury the system's words in an error of their own."""
    try:
        yield
    except AdaptmtError:
        raise
    except Exception as error:
        for cause in NO_ROOM:
            if cause in f"{error} {error.__context__}":
                final = re.sub(
                    rf"\.([^/\\]+)\.\w{{8}}\{DRAFT_SUFFIX}", r"\1", str(path)
                )  # in a draft
                raise StorageError(
                    f"cannot write {final}: {cause}. Make room, and run the command again."
                ) from None
        raise


@contextmanager
def exclusively(lock: Path, refusal: str) -> Iterator[None]:
    """The system frees the lock if its holder dies."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise AdaptmtError(refusal) from None
    with held:
        yield


def remove(path: Path) -> None:
    if is_dir(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def copy_file(original: Path, target: Path) -> None:
    with atomic(target) as draft:
        shutil.copyfile(original, draft)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def read_own_lines(path: Path) -> list[str]:
    """The inverse of `write_lines`. Users' files go through `corpus` instead."""
    return [line.decode() for line in path.read_bytes().splitlines()]


def write_json(path: Path, value: Any) -> None:
    write_lines(path, [json.dumps(value, ensure_ascii=False, indent=1)])


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    write_lines(path, (json.dumps(row, ensure_ascii=False) for row in rows))


def read_json(path: Path) -> Any:
    return _parse_json(path.read_bytes(), str(path))


def read_json_lines(path: Path) -> list[Any]:
    return parse_json_lines(path.read_bytes(), path)


def parse_json_lines(content: bytes, path: Path) -> list[Any]:
    lines = enumerate(content.splitlines(), 1)
    return [_parse_json(line, f"{path}, line {number}") for number, line in lines]


def _parse_json(text: bytes, place: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise DamagedError(f"{place} is damaged: {error}") from None


def read_manifest(path: Path, newest_format: int) -> dict[str, Any]:
    """Read a JSON file that carries a format version, refusing one that we do not know."""
    manifest: dict[str, Any] = read_json(path)
    if manifest.get("format") not in range(1, newest_format + 1):
        raise AdaptmtError(
            f"{path} has format {manifest.get('format')}, and this adaptmt reads up to format "
            f"{newest_format}. Upgrade adaptmt to open it."
        )
    return manifest
