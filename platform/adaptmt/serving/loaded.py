"""A package in memory. The command line, the Python API and the server all translate with this."""

import logging
from collections.abc import Iterable
from threading import Lock

from adaptmt.data.lines import normalised, require_short
from adaptmt.decoding.forks import tokenise_without_threads
from adaptmt.decoding.translator import Translator
from adaptmt.errors import AdaptmtError, require
from adaptmt.models.model import Model
from adaptmt.retrieval.datastore import Datastore
from adaptmt.serving.package import Package
from adaptmt.translation.adapted import AdaptedTranslator, Explanation
from adaptmt.translation.rendering import Rendering

log = logging.getLogger(__name__)


class Loaded:
    def __init__(self, package: Package) -> None:
        self.package = package
        tokenise_without_threads()
        datastores = {
            folder: Datastore.open(folder) for folder in package.datastores
        }  # fails early
        model = Model(package.model, package.src, package.tgt)
        self._adapted = AdaptedTranslator(Translator(model, package.decode.precision), datastores)
        self._one_at_a_time = Lock()  # a call takes every core

    def translate(self, lines: Iterable[str], first_line: int = 1) -> list[str]:
        """Return a translation for each line, in order. `first_line` numbers them in messages."""
        with self._one_at_a_time:
            return [each.text for each in self._render(lines, first_line)[1]]

    def explain(self, lines: Iterable[str], first_line: int = 1) -> list[Explanation]:
        """Return each translation with the stored pairs behind it."""
        with self._one_at_a_time:
            return self._adapted.explain(*self._render(lines, first_line))

    def _render(self, lines: Iterable[str], first_line: int) -> tuple[list[str], list[Rendering]]:
        require(not isinstance(lines, str), "give a list of lines, not one string.")
        self._adapted.take_up_edits()
        sources = [_segment(line, f"line {n}") for n, line in enumerate(lines, first_line)]
        renderings = self._adapted.render(sources, self.package.decode, self.package.seed)
        numbered = list(enumerate(renderings, first_line))
        _note([n for n, x in numbered if x.guessed], "markup or a symbol was placed by position")
        _note([n for n, x in numbered if x.is_cut], "the model did not come to an end")
        _note([n for n, x in numbered if x.numbers], "its numbers are not those of its source")
        return sources, renderings


def _segment(line: object, place: str) -> str:
    try:
        line.encode()  # type: ignore[attr-defined]
    except AttributeError, UnicodeError:
        raise AdaptmtError(f"{place}: not text, but {line!r:.60}.") from None
    require_short(str(line), place)
    return normalised(str(line))


def _note(numbers: list[int], what: str) -> None:
    if numbers:
        log.warning("check line%s %s: %s", "s" * (len(numbers) > 1), str(numbers)[1:-1], what)
