"""Files in S3, which are worked on through local copies.

Arrow lists and transfers them. boto3 finds the credentials, deletes without leaving markers for
folders, and makes the conditional writes.
"""

import os
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.utils import get_environ_proxies
from pyarrow import fs

from adaptmt.errors import StorageError
from adaptmt.storage import files, node_cache
from adaptmt.storage.location import Location, Sizes
from adaptmt.storage.paths import Wanted, file_sizes
from adaptmt.storage.secrets import without_credentials

TRANSFERS, PIECE_BYTES = 8, 2**24
# S3 keeps times to the second, so a small object can change again without a trace for this long.
SETTLING_SECONDS, SMALL_BYTES = 3, 2**17

Listing = dict[Path, fs.FileInfo]


class S3Location(Location):
    """Its `path` is BUCKET/KEY. A copy bears its object's time, so that none is fetched twice."""

    poll_seconds = 3.0
    is_remote = True

    def __str__(self) -> str:
        return f"s3://{self.path.as_posix()}"

    def resolve(self) -> Self:
        return self

    @property
    def local(self) -> Path:
        return node_cache.copy_of(self.path)

    def is_stored(self) -> bool:
        return self._info().type == fs.FileType.File

    def sizes(self, wanted: Wanted = bool) -> Sizes:
        return {path: info.size for path, info in self._list().items() if wanted(path)}

    def survey(self, wanted: Wanted) -> Callable[[str], Sizes]:
        stored, by_folder = self._list(), defaultdict[str, Sizes](dict)
        self._download(stored, wanted)
        for path, info in stored.items():
            by_folder[path.parts[len(self.path.parts)]][path] = info.size
        return by_folder.__getitem__

    def fetch(self, wanted: Wanted = bool) -> Path:
        with node_cache.filling(self.local):
            stored = self._list()
            self._remove_copies(lambda path: path not in stored and wanted(path))
            self._download(stored, wanted)
        return self.local

    def upload(self) -> None:
        def put(path: Path) -> None:
            file, copy = self.at(path), copies[path]
            with file._asking(), copy.open("rb") as reader:
                stream = file._filesystem().open_output_stream(path.as_posix(), compression=None)
                stream.upload(reader, PIECE_BYTES)
                stream.close()
            if copy.stat().st_size > SMALL_BYTES:
                _stamp(copy, file._info())

        _in_threads(put, copies := self._copies())

    def remove(self) -> None:
        def delete(path: Path) -> None:
            with self.at(path)._asking():
                _client().delete_object(**self.at(path)._address())

        _in_threads(delete, self._list())
        self._remove_copies(bool)

    def remove_drafts(self) -> None:
        """No draft is ever stored, and one among the copies may be another job's download."""

    def change(self, changed: Callable[[bytes], bytes]) -> None:
        while True:
            old, condition = b"", {"IfNoneMatch": "*"}
            with self._asking("404", "NoSuchKey"):
                found = _client().get_object(**self._address())
                old, condition = found["Body"].read(), {"IfMatch": found["ETag"]}
            with self._asking("PreconditionFailed", "ConditionalRequestConflict"):
                if (new := changed(old)) != old:
                    _client().put_object(**self._address(), Body=new, **condition)
                return
            time.sleep(random.random() / 4)

    def _download(self, stored: Listing, wanted: Wanted) -> None:
        def get(path: Path) -> None:
            try:
                self.at(path)._get(stored[path], copies[path])
            except StorageError:
                if self.at(path).is_stored():  # or another job has just deleted it
                    raise

        copies = {path: self.at(path).local for path in stored if wanted(path)}
        _in_threads(get, [k for k, copy in copies.items() if not _is_current(copy, stored[k])])

    def _get(self, info: fs.FileInfo, copy: Path) -> None:
        def get_piece(start: int) -> None:
            with draft.open("r+b") as file:
                file.seek(start)
                file.write(source.read_at(PIECE_BYTES, start))

        with self._asking(), files.atomic(copy) as draft:
            draft.touch()
            with self._filesystem().open_input_file(self.path.as_posix()) as source:
                _in_threads(get_piece, range(0, source.size(), PIECE_BYTES))
            if info.size > SMALL_BYTES or time.time() - info.mtime_ns / 1e9 > SETTLING_SECONDS:
                _stamp(draft, info)

    def _copies(self) -> dict[Path, Path]:
        """Return the local files by their paths in S3, without the drafts of other downloads."""
        local = self.local
        found = (each for each in file_sizes(local) if not files.is_draft(each))
        return {self.path / each.relative_to(local): each for each in found}

    def _remove_copies(self, unwanted: Wanted) -> None:
        for path, copy in self._copies().items():
            if unwanted(path):
                copy.unlink(missing_ok=True)

    def _list(self) -> Listing:
        below = fs.FileSelector(self.path.as_posix(), allow_not_found=True, recursive=True)
        with self._asking():
            found = self._filesystem().get_file_info(below) or [self._info()]
        # A strange key must not lead out of the cache.
        plain = (
            x
            for x in found
            if x.type == fs.FileType.File and not {"", ".", ".."} & set(x.path.split("/"))
        )
        return {Path(each.path): each for each in plain}

    def _info(self) -> fs.FileInfo:
        with self._asking():
            return self._filesystem().get_file_info(self.path.as_posix())

    def _filesystem(self) -> fs.S3FileSystem:
        if not (credentials := _session().get_credentials()):
            raise StorageError(f"{self}: no AWS credentials were found.")
        return _filesystem(self.path.parts[0], credentials.get_frozen_credentials())

    def _address(self) -> dict[str, str]:
        bucket, *names = self.path.parts
        return {"Bucket": bucket, "Key": "/".join(names)}

    @contextmanager
    def _asking(self, *harmless: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, OSError) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
            if code not in harmless:
                raise StorageError(without_credentials(f"{self}: {error}")) from None


def _is_current(copy: Path, info: fs.FileInfo) -> bool:
    try:
        found = copy.stat()
    except FileNotFoundError:
        return False
    return (found.st_size, found.st_mtime_ns) == (info.size, _time_of(info))


def _stamp(copy: Path, info: fs.FileInfo) -> None:
    os.utime(copy, ns=(_time_of(info),) * 2)


def _time_of(info: fs.FileInfo) -> int:
    """Round to seconds, since some servers give a finer time in a listing than for one object."""
    return info.mtime_ns // 10**9 * 10**9


def _attempts() -> int:
    return int(os.getenv("AWS_MAX_ATTEMPTS") or 6)


_session = cache(boto3.Session)


@cache
def _client() -> Any:
    retries = {"mode": "standard", "total_max_attempts": _attempts()}
    try:
        return _session().client("s3", config=Config(retries=retries, connect_timeout=10))
    except (BotoCoreError, ValueError) as error:
        raise StorageError(without_credentials(f"S3 is not set up: {error}")) from None


@lru_cache(maxsize=8)
def _filesystem(bucket: str, credentials: Any) -> fs.S3FileSystem:
    """Set Arrow up as the AWS tools are. A role's credentials expire, and then this runs again."""
    try:
        reply = _client().head_bucket(Bucket=bucket)
    except ClientError as error:  # a refusal names the region too
        reply = error.response
    region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    endpoint = _client().meta.endpoint_url
    is_amazons = endpoint.endswith(".amazonaws.com") and "vpce" not in endpoint
    return fs.S3FileSystem(
        access_key=credentials.access_key,
        secret_key=credentials.secret_key,
        session_token=credentials.token,
        region=region or _session().region_name or "us-east-1",
        endpoint_override=None if is_amazons else endpoint,
        proxy_options=get_environ_proxies(endpoint).get(endpoint.partition(":")[0]),
        tls_ca_file_path=os.getenv("AWS_CA_BUNDLE"),
        retry_strategy=fs.AwsStandardS3RetryStrategy(_attempts()),
        connect_timeout=10,
        request_timeout=60,
        allow_delayed_open=True,
    )


def _in_threads[Item](work: Callable[[Item], None], items: Iterable[Item]) -> None:
    pool = ThreadPoolExecutor(TRANSFERS)
    try:
        list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)
