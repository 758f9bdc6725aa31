"""Writing files so that a reader sees all of one or none of it."""

import errno
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from adaptmt.errors import AdaptmtError, DamagedError, StorageError
from adaptmt.storage.paths import file_sizes, is_dir

DRAFT_SUFFIX = ".draft"
DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{8}\.draft")
NO_ROOM = [os.strerror(each) for each in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a draft path for a file or folder, which becomes `path` if the block succeeds.

    Its files follow the umask, and are on the disk before the rename.
    """
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{DRAFT_SUFFIX}")
    try:
        with full_disk_named(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.touch()  # a new file shows what the umask and a default ACL allow
            mode = stat.S_IMODE(draft.stat().st_mode)
            draft.unlink()
            yield draft
            for each in file_sizes(draft):
                if stat.S_IMODE(each.stat().st_mode) != mode:  # as safetensors leaves it
                    each.chmod(mode)
                with each.open("ab") as file:
                    os.fsync(file)
            draft.replace(path)
    finally:
        remove(draft)


def is_draft(path: Path) -> bool:
    """Tell whether a path is a draft, lies in one, or is one's journal."""
    return any(map(DRAFT.match, path.parts))


@contextmanager
def full_disk_named(path: Path) -> Iterator[None]:
    """Name the file if the disk is full. torch, safetensors and FAISS each bury that cause."""
    try:
        yield
    except AdaptmtError:
        raise
    except Exception as error:
        if causes := [each for each in NO_ROOM if each in f"{error} {error.__context__}"]:
            final = Path(*(DRAFT.sub(r"\1", name) for name in path.parts))
            advice = "Make room, and run the command again."
            raise StorageError(f"cannot write {final}: {causes[0]}. {advice}") from None
        raise


@contextmanager
def exclusively(lock: Path, refusal: str, patience_seconds: float = 0) -> Iterator[None]:
    """The system frees the lock if its holder dies."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=patience_seconds)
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
    """Read what `write_lines` wrote. Users' files go through the `data` package instead."""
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
    return parse_manifest(path.read_bytes(), path, newest_format)


def parse_manifest(content: bytes, place: object, newest_format: int) -> dict[str, Any]:
    """Parse JSON that carries a format version, refusing one that we do not know."""
    manifest: dict[str, Any] = _parse_json(content, str(place))
    if not isinstance(manifest, dict) or "format" not in manifest:
        raise DamagedError(f"{place} is damaged: it states no format.")
    if manifest["format"] not in range(1, newest_format + 1):
        raise AdaptmtError(
            f"{place} has format {manifest['format']}, and this adaptmt reads up to format "
            f"{newest_format}. Upgrade adaptmt to open it."
        )
    return manifest
