"""Each feature through each interface, beside the same lines as plain text in Python."""

import html
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import Request, urlopen

import adaptmt
from adaptmt.data.domain import Domain
from adaptmt.data.text import Pair
from adaptmt.report.tables import Table
from adaptmt.retrieval.datastore import Datastore
from adaptmt.storage.files import write_lines
from server import serving
from tables import run_as_command, table

FEW_LINES = 5

Work = Callable[[], object] | None  # None where an interface lacks a feature


class Case(NamedTuple):
    lines: list[str]
    options: tuple[tuple[str, Path], ...] = ()  # of the system
    format: str = "text"


def longest_word(text: str) -> str:
    return max(re.findall(r"[^\W\d]+", text), key=len, default=text)


def cases(pairs: Sequence[Pair], glossary: Path, datastore: Path) -> dict[str, Case]:
    lines = [source for source, _ in pairs]
    return {
        "plain lines": Case(lines),
        "a tag in each": Case([x.replace(y := longest_word(x), f"<b>{y}</b>", 1) for x in lines]),
        "a term in each": Case(lines, (("glossary", glossary),)),
        "as a web page": Case([f"<p>{html.escape(each)}</p>" for each in lines], format="html"),
        "with a datastore": Case(lines, (("datastore", datastore),)),
    }


def seconds(work: Work) -> float | None:
    if not work:
        return None
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class Interfaces(ExitStack):
    """Python and the server are timed once their model is loaded, and the others as a whole."""

    def __init__(self, model: str, src: str, tgt: str, folder: Path) -> None:
        super().__init__()
        self._system, self._folder = {"model": model, "src": src, "tgt": tgt}, folder
        self._loaded, self._url = cache(self._load), cache(self._serve)

    def translating(self, case: Case, references: Sequence[str]) -> Iterator[Work]:
        ending = ".html" if case.format == "html" else ".txt"
        source, target = (self._folder / f"{each}{ending}" for each in ("in", "out"))
        write_lines(source, case.lines)
        yield partial(self._loaded(case.options).translate_file, source, target)
        options = self._options(case.options)
        yield partial(self.command, "translate", *options, "-i", source, "-o", target)
        text = "\n".join(case.lines)
        yield partial(self.post, self._url(case.options), q=text, format=case.format)
        # A job reads no documents, and builds its own datastores.
        fits_a_job = case.format == "text" and "datastore" not in dict(case.options)
        yield self._job(case, references) if fits_a_job else None

    def adding(self, pairs: Sequence[Pair], datastore: Path) -> Iterator[Work]:
        """Each interface adds its own half of the pairs, or the second would find them stored."""
        yield None
        rows = (json.dumps(self._by_language(each)) for each in pairs[::2])
        write_lines(file := self._folder / "edits.jsonl", rows)
        yield partial(self.command, "datastore", "add", datastore, "--data", file)
        sources, targets = zip(*pairs[1::2], strict=True)
        url = self._url((("datastore", datastore),))
        yield partial(self.post, url, "suggest", q=sources, s=targets)
        yield None

    def command(self, *arguments: object) -> None:
        command = [sys.executable, "-m", "adaptmt", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True)

    def post(self, url: str, path: str = "translate", **parameters: object) -> None:
        body = {"source": self._system["src"], "target": self._system["tgt"], **parameters}
        headers = {"Content-Type": "application/json"}
        urlopen(Request(f"{url}/{path}", json.dumps(body).encode(), headers)).close()

    def _job(self, case: Case, references: Sequence[str]) -> Work:
        """Return a job that scores the model as it is, with the lines as its test set."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        write_lines(folder / f"data/domain/test.{self._system['src']}", case.lines)
        write_lines(folder / f"data/domain/test.{self._system['tgt']}", references)
        keys = {**self._system, **dict(case.options), "methods": ["base"]}
        keys |= {"data": folder / "data", "output": folder / "output"}
        write_lines(file := folder / "job.yaml", [json.dumps(keys, default=str)])
        return partial(self.command, "run", file)

    def _by_language(self, pair: Pair) -> dict[str, str]:
        return dict(zip((self._system["src"], self._system["tgt"]), pair, strict=True))

    def _options(self, options: Sequence[tuple[str, Path]]) -> list[str]:
        return [f"--{name}={value}" for name, value in (*self._system.items(), *options)]

    def _load(self, options: Sequence[tuple[str, Path]]) -> Any:
        datastores = [value for name, value in options if name == "datastore"]
        glossary = dict(options).get("glossary")
        loaded = adaptmt.load(*self._system.values(), datastores, glossary=glossary)
        loaded.translate(["Water"])
        return loaded

    def _serve(self, options: Sequence[tuple[str, Path]]) -> str:
        self.close()  # idle servers would take memory and some of the cores
        self._url.cache_clear()
        url, _ = self.enter_context(serving(*self._options(options)))
        self.post(url, q="Water")
        return url


def measure(domain: Path, datastore: Path, lines: int = 200) -> Table:
    """Translate LINES of DOMAIN's dev set with DATASTORE's model. A copy of it takes the edits."""
    store, rows = Datastore.open(datastore), []
    data = Domain(domain, store.src, store.tgt)
    pairs = random.Random(0).sample(list(dict(data.dev).items()), lines)
    with (
        tempfile.TemporaryDirectory() as folder,
        Interfaces(store.model, store.src, store.tgt, Path(folder)) as interfaces,
    ):
        store.export(copy := Path(folder, "store"))
        terms = ({store.src: longest_word(x), store.tgt: longest_word(y)} for x, y in pairs)
        write_lines(glossary := Path(folder, "terms.jsonl"), map(json.dumps, terms))
        for name in cases(pairs, glossary, copy):
            rows.append([name])
            for some in (pairs[:FEW_LINES], pairs):
                case, references = cases(some, glossary, copy)[name], [y for _, y in some]
                rows[-1] += map(seconds, interfaces.translating(case, references))
        edits = list(data.test)
        rows.append(["adding that many pairs"])
        for some in (edits[: 2 * FEW_LINES], edits[-2 * lines :]):
            rows[-1] += map(seconds, interfaces.adding(some, copy))
    names = "Python", "command", "server", "job"
    return table(["Seconds", *(f"{x}, {n} lines" for n in (FEW_LINES, lines) for x in names)], rows)


if __name__ == "__main__":
    run_as_command(measure)
