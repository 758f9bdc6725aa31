"""A package in memory. The command line, the Python API and the server all translate with this."""

import logging
import os
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import chain
from pathlib import Path
from threading import Semaphore
from typing import Any

from adaptmt.data.formats.unit import Sides
from adaptmt.data.lines import require_short
from adaptmt.data.normalising import normalised
from adaptmt.decoding.forks import tokenise_without_threads
from adaptmt.decoding.load_check import checked_translator
from adaptmt.errors import AdaptmtError, require
from adaptmt.models.model import Model
from adaptmt.retrieval.datastore import Datastore
from adaptmt.serving.files import FileTranslation
from adaptmt.serving.package import Package
from adaptmt.serving.review import Reviewed, ReviewRow
from adaptmt.translation.adapted import AdaptedTranslator, Explanation
from adaptmt.translation.glossary import Glossary
from adaptmt.translation.rendering import Flag, Rendering

log = logging.getLogger(__name__)


class Loaded:
    def __init__(self, package: Package, calls_at_once: int = 1) -> None:
        """By default threads take turns, since a call takes every core."""
        self.package = package
        tokenise_without_threads()
        datastores = {x: Datastore.open(x) for x in package.datastores}  # fails early
        model = Model(package.model, package.src, package.tgt)
        precision = package.decode.precision
        self.translator = checked_translator(model, precision, is_automatic=precision == "auto")
        self._adapted = AdaptedTranslator(self.translator, datastores)
        self._adapted.pipeline.glossary = Glossary(package.terms, package.src, package.tgt)
        self._turn = Semaphore(calls_at_once)

    def with_settings(self, **settings: Any) -> Loaded:
        """Return one that shares this model, and so its precision, but searches in another way."""
        other = copy(self)
        other.package = self.package.with_settings(**settings)
        return other

    def translate(self, lines: Iterable[str], first_line: int = 1) -> list[str]:
        """Return a translation for each line, and log their flags. `first_line` numbers those."""
        reviewed = self.review(lines, first_line)
        _log(flag for each in reviewed for flag in each.flags)
        return [each.text for each in reviewed]

    def review(self, lines: Iterable[str], first_line: int = 1) -> list[Reviewed]:
        """Return each translation with its flags, which are the reasons to check it."""
        with self._turn:
            numbered = enumerate(self._render(lines, first_line)[1], first_line)
        return [Reviewed(each.text, each.flags(line)) for line, each in numbered]

    def explain(self, lines: Iterable[str], first_line: int = 1) -> list[Explanation]:
        """Return each translation with its flags, and with the stored pairs behind it."""
        with self._turn:
            sources, renderings = self._render(lines, first_line)
            rows = self._adapted.explain([*map(normalised, sources)], renderings)
        flags = [each.flags(line) for line, each in enumerate(renderings, first_line)]
        _log(chain(*flags))
        return [x | {"flags": [z._asdict() for z in y]} for x, y in zip(rows, flags, strict=True)]

    def translate_file(
        self,
        source: str | os.PathLike[str],
        target: str | os.PathLike[str],
        *,
        review: str | os.PathLike[str] | None = None,
        encoding: str | None = None,
    ) -> list[ReviewRow]:
        """Translate a document or plain text, by its ending, and return the segments to check."""
        sides, table = Sides(self.package.src, self.package.tgt), Path(review) if review else None
        return FileTranslation(
            lambda: self, sides, Path(source), Path(target), table, encoding
        ).run()

    def matches(self, lines: Sequence[str]) -> list[int | None]:
        """Return the percentage of each line's closest stored source, if there is one."""
        with self._turn:
            memory = self._adapted.pipeline.memory
            return memory.percentages(lines) if memory else [None] * len(lines)

    def _render(self, lines: Iterable[str], first_line: int) -> tuple[list[str], list[Rendering]]:
        require(not isinstance(lines, str), "give a list of lines, not one string.")
        self._adapted.take_up_edits()
        sources = [_segment(line, f"line {n}") for n, line in enumerate(lines, first_line)]
        return sources, self._adapted.render(sources, self.package.decode, self.package.seed)


def _segment(line: object, place: str) -> str:
    try:
        line.encode()  # type: ignore[attr-defined]
    except AttributeError, UnicodeError:
        raise AdaptmtError(f"{place}: not text, but {line!r:.60}.") from None
    require_short(str(line), place)
    return str(line)


def _log(flags: Iterable[Flag]) -> None:
    for each in flags:
        log.warning("check line %d: %s", each.line, each.reason)
