"""Time and memory of `data check` on large files, with translate-toolkit's TMX reader beside it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path
from xml.sax.saxutils import escape

import typer

from adaptmt import read_pairs
from adaptmt.data.text import Pair

# It writes what `--dump` writes, but normalises nothing.
PEER = """
import json, sys
from translate.storage.tmx import tmxfile
for unit in tmxfile.parsefile(sys.argv[1]).units:
    print(json.dumps({"src": unit.source, "tgt": unit.target}, ensure_ascii=False))
"""


def tmx(pairs: Iterable[Pair], src: str, tgt: str) -> Iterator[str]:
    yield f'<?xml version="1.0"?>\n<tmx version="1.4"><header srclang="{src}"/><body>'
    for number, pair in enumerate(pairs):
        sides = zip((src, tgt), map(escape, pair), strict=True)
        variants = "".join(f'<tuv xml:lang="{x}"><seg>{text}</seg></tuv>' for x, text in sides)
        yield f'<tu tuid="{number}"><prop type="project">manuals</prop>{variants}</tu>'
    yield "</body></tmx>"


def tsv(pairs: Iterable[Pair], src: str, tgt: str) -> Iterator[str]:
    yield f"{src}\t{tgt}"
    yield from map("\t".join, pairs)


def jsonl(pairs: Iterable[Pair], src: str, tgt: str) -> Iterator[str]:
    return (json.dumps({"translation": {src: x, tgt: y}}, ensure_ascii=False) for x, y in pairs)


def report(name: str, *arguments: str) -> None:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    seconds = time.perf_counter() - started
    print(f"  {name:24}{seconds:7.1f} s{usage.ru_maxrss / 1024:8.0f} MiB", flush=True)


def main(domain: Path, src: str = "en", tgt: str = "de", most: int = 1_000_000) -> None:
    """Repeat the pairs of DOMAIN, numbered so that all differ, to MOST and to a tenth of it."""
    pairs = list(read_pairs(domain, src, tgt))
    for write, count in [(tmx, most // 10), (tmx, most), (tsv, most), (jsonl, most)]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"corpus.{write.__name__}")
            numbered = ((f"{x} {n}", f"{y} {n}") for n, (x, y) in enumerate(cycle(pairs)))
            with path.open("w", encoding="utf-8") as file:
                file.writelines(f"{x}\n" for x in write(islice(numbered, count), src, tgt))
            print(f"{path.name}, {count:,} pairs, {path.stat().st_size / 2**20:,.0f} MiB")
            check = ["-m", "adaptmt", "data", "check", str(path), "--src", src, "--tgt", tgt]
            report("data check --dump", *check, "--dump")
            report("data check", *check)
            if write is tmx:
                report("translate-toolkit", "-c", PEER, str(path))


if __name__ == "__main__":
    typer.run(main)
