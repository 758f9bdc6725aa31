"""Storage in S3, worked on through local copies."""

import os
import random
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from adaptmt.errors import StorageError
from adaptmt.storage import files
from adaptmt.storage.folder import Folder, within
from adaptmt.storage.paths import Wanted, file_sizes, is_dir
from adaptmt.storage.places import shown

TRANSFERS, LARGE_BYTES = 8, 2**24
GONE = ("404", "NoSuchKey")
OUTRUN = ("PreconditionFailed", "ConditionalRequestConflict")


class Version(NamedTuple):
    """A copy bears its object's stamp as its time of change, so no object is fetched twice."""

    size: int
    stamp: int

    @classmethod
    def of_object(cls, size: int, described: dict[str, Any]) -> "Version":
        # S3 keeps whole seconds, so the fraction is made from the content's tag.
        fraction = zlib.crc32(described["ETag"].strip('"').encode()) % 10**6
        return cls(size, int(described["LastModified"].timestamp()) * 10**9 + fraction * 1000)

    def is_at(self, path: Path) -> bool:
        try:
            found = path.stat()
        except FileNotFoundError:
            return False
        return self == (found.st_size, found.st_mtime_ns)

    def mark(self, path: Path) -> None:
        os.utime(path, ns=(self.stamp, self.stamp))


class Bucket(Folder):
    poll_seconds = 3.0

    def __init__(self, copies: Path) -> None:
        self._copies, self._s3 = copies, _client()

    def sizes(self, path: Path, wanted: Wanted = bool) -> dict[Path, int]:
        return {each: version.size for each, version in self._list(path).items() if wanted(each)}

    def existing(self, paths: Collection[Path]) -> set[Path]:
        return set(paths) & set(self._list_all(paths))

    def fetch(self, path: Path, wanted: Wanted = bool) -> None:
        stored = self._list(path)
        _remove_copies(path, lambda each: each not in stored and wanted(each))
        self._download({each: version for each, version in stored.items() if wanted(each)})

    def survey(self, path: Path, wanted: Wanted) -> Callable[[Path], dict[Path, int]]:
        stored, by_folder = self._list(path), defaultdict[str, dict[Path, int]](dict)
        self._download({each: version for each, version in stored.items() if wanted(each)})
        for each, version in stored.items():
            by_folder[each.parts[len(path.parts)]][each] = version.size
        return lambda folder: by_folder[folder.name]

    def _download(self, versions: dict[Path, Version]) -> None:
        def get(path: Path) -> None:
            with self._asking(path, GONE), files.atomic(path) as draft, draft.open("wb") as file:
                self._s3.download_fileobj(**self._address(path), Fileobj=file)
                file.flush()
                versions[path].mark(draft)

        _for_each(
            get, {each: known.size for each, known in versions.items() if not known.is_at(each)}
        )

    def send(self, path: Path) -> None:
        def put(path: Path) -> None:
            with self._asking(path):
                self._s3.upload_file(str(path), **self._address(path))
                described = self._s3.head_object(**self._address(path))
            Version.of_object(described["ContentLength"], described).mark(path)

        stored = self._list(path) if is_dir(path) else {}
        kept = {each for each, version in stored.items() if version.is_at(each)}
        here = file_sizes(path)
        _for_each(
            put, {k: size for k, size in here.items() if not (k in kept or files.is_draft(k))}
        )

    def remove(self, *paths: Path) -> None:
        def delete(path: Path) -> None:
            with self._asking(path):
                self._s3.delete_object(**self._address(path))

        _for_each(delete, dict.fromkeys(filter(within(paths), self._list_all(paths)), 0))
        for path in paths:
            _remove_copies(path)

    def remove_drafts(self, path: Path) -> None:
        """No draft is ever stored, and one among the copies may be another job's download."""

    def change(self, path: Path, changed: Callable[[bytes], bytes]) -> None:
        while True:
            old, condition = b"", {"IfNoneMatch": "*"}
            with self._asking(path, GONE):
                found = self._s3.get_object(**self._address(path))
                old, condition = found["Body"].read(), {"IfMatch": found["ETag"]}
            with self._asking(path, OUTRUN):
                if (new := changed(old)) != old:
                    self._s3.put_object(**self._address(path), Body=new, **condition)
                return
            time.sleep(random.random() / 4)

    def _list_all(self, paths: Collection[Path]) -> dict[Path, Version]:
        return self._list(Path(os.path.commonpath(list(paths)))) if paths else {}

    def _list(self, path: Path) -> dict[Path, Version]:
        (bucket, key), found = self._address(path).values(), {}
        with self._asking(path):
            pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key)
            for each in (each for page in pages for each in page.get("Contents", ())):
                names = each["Key"].split("/")
                copy = self._copies.joinpath(bucket, *names)
                # Some keys only stand for folders, and a strange one must not lead out of ours.
                if copy.is_relative_to(path) and not {"", ".", ".."} & set(names):
                    found[copy] = Version.of_object(each["Size"], each)
        return found

    def _address(self, path: Path) -> dict[str, str]:
        bucket, *names = path.relative_to(self._copies).parts
        return {"Bucket": bucket, "Key": "/".join(names)}

    @contextmanager
    def _asking(self, path: Path, harmless: Collection[str] = ()) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
            if code not in harmless:
                raise StorageError(shown(f"{path}: {error}")) from None


def _remove_copies(path: Path, unwanted: Wanted = bool) -> None:
    """Drafts and folders stay, because another job on this machine may be downloading into them."""
    for each in file_sizes(path):
        if unwanted(each) and not files.is_draft(each):
            each.unlink(missing_ok=True)


@cache
def _client() -> Any:
    retries = {"mode": "standard", "total_max_attempts": int(os.getenv("AWS_MAX_ATTEMPTS") or 6)}
    config = Config(retries=retries, connect_timeout=10, max_pool_connections=3 * TRANSFERS)
    try:
        return boto3.client("s3", config=config)
    except (BotoCoreError, ValueError) as error:
        raise StorageError(shown(f"S3 is not set up: {error}")) from None


def _for_each(work: Callable[[Path], None], sizes: dict[Path, int]) -> None:
    """boto3 itself spreads a large file over threads, and lets Ctrl-C end it."""
    pool = ThreadPoolExecutor(TRANSFERS)
    try:
        list(pool.map(work, [path for path, size in sizes.items() if size < LARGE_BYTES]))
    finally:
        pool.shutdown(cancel_futures=True)
    for path in (path for path, size in sizes.items() if size >= LARGE_BYTES):
        work(path)
