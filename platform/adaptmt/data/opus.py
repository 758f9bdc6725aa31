"""The five domains of both papers, from OPUS."""

import heapq
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import requests

from adaptmt.data.formats.reading import units_of
from adaptmt.data.formats.unit import Sides, Unit, only_label
from adaptmt.data.splitting import PARALLEL_SPLITS, hashed, split_pairs
from adaptmt.data.text import Pair
from adaptmt.data.user_file import MAX_FILE_BYTES, UserFile, require_within
from adaptmt.errors import AdaptmtError, require
from adaptmt.storage.files import atomic, write_lines

API = "https://opus.nlpl.eu/opusapi"
CORPORA = {
    "it": "KDE4",
    "koran": "Tanzil",
    "law": "JRC-Acquis",
    "medical": "EMEA",
    "subtitles": "OpenSubtitles",
}
NOTICES = ("README", "LICENSE")  # a corpus's credits and terms stay with it
TIMEOUT_SECONDS = 60


class Fetched(NamedTuple):
    sizes: dict[str, int]  # by split
    read: int


def archive_of(domain: str, sides: Sides, api: str) -> str | None:
    """Return the address of the newest release in these languages, if there is one."""
    source, target = sorted(each.replace("-", "_") for each in sides[:2])
    query = {"corpus": CORPORA[domain], "source": source, "target": target}
    with _get(api, query | {"preprocessing": "moses", "version": "latest"}) as response:
        try:
            return next((each["url"] for each in response.json()["corpora"]), None)
        except KeyError, TypeError, ValueError:
            raise AdaptmtError(f"{api} does not answer as the OPUS API does.") from None


def fetch(url: str, sides: Sides, folder: Path, most_pairs: int) -> Fetched:
    """Write a domain folder, whole or not at all."""
    with (
        atomic(folder) as draft,
        tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as work,
    ):
        draft.mkdir()
        archive, tally = Path(work) / f"{folder.name}.zip", Counter[str]()
        with _get(url) as response, archive.open("wb") as file:
            for block in response.iter_content(2**20):
                require_within(file.tell(), MAX_FILE_BYTES, url)
                file.write(block)
        files = _unpack(archive, sides, draft, url)
        pairs = _distinct_sample(units_of(files, sides), most_pairs, tally)
        numbers = split_pairs(pairs, sides.src, sides.tgt)
        require(any(numbers), f"{url} holds too few pairs to split.")
        for number, split in enumerate(PARALLEL_SPLITS):
            chosen = [pair for pair, each in zip(pairs, numbers, strict=True) if each == number]
            for index, language in enumerate(sides[:2]):
                write_lines(draft / f"{split}.{language}", (pair[index] for pair in chosen))
        write_lines(draft / "SOURCE", [url])
    sizes = {split: numbers.count(number) for number, split in enumerate(PARALLEL_SPLITS)}
    return Fetched(sizes, tally["read"])


@contextmanager
def _get(url: str, query: dict[str, Any] | None = None) -> Iterator[requests.Response]:
    try:
        with requests.get(url, query, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            yield response
    except requests.RequestException as error:
        raise AdaptmtError(f"cannot get {url}: {error}") from None


def _unpack(archive: Path, sides: Sides, notices: Path, url: str) -> tuple[UserFile, ...]:
    """No name in the archive becomes a path."""
    try:
        with zipfile.ZipFile(archive) as packed:
            members = {each.filename.rpartition(".")[2]: each for each in packed.infolist()}
            copies = {notices / name: members[name] for name in NOTICES if name in members}
            texts = [archive.with_suffix(f".{code}") for code in sides[:2]]
            for path, code in zip(texts, sides[:2], strict=True):
                if (ending := only_label(code, members, url)) is None:
                    raise AdaptmtError(f"{url} holds no file that ends in .{code}.")
                copies[path] = members[ending]
            for path, member in copies.items():
                require_within(member.file_size, MAX_FILE_BYTES, f"{url}, {member.filename}")
                with packed.open(member) as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise AdaptmtError(f"{url} is damaged: {error}") from None
    return tuple(map(UserFile, texts))


def _distinct_sample(units: Iterator[Unit], size: int, tally: Counter[str]) -> list[Pair]:
    """Keep the pairs with the highest hashes, so memory follows the sample, not the corpus."""
    kept: dict[int, Pair] = {}
    lowest_first: list[int] = []
    for _, source, target, flaw in units:
        tally["read"] += 1
        key = hashed("\n".join(sorted((source, target))).encode())  # the same in both directions
        if not flaw and key not in kept:
            kept[key] = source, target
            if len(kept) > size:
                del kept[heapq.heappushpop(lowest_first, key)]
            else:
                heapq.heappush(lowest_first, key)
    return [kept[key] for key in sorted(kept)]
