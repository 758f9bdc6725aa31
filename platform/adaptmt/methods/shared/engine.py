"""What a task needs in order to translate, and a worker's cache of what it has loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from adaptmt.data.text import Pair
from adaptmt.decoding.load_check import checked_translator
from adaptmt.decoding.precision import DecodePrecision, default_device, in_floats
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.batch import Example
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.mixing import Mixing
from adaptmt.storage.location import Location
from adaptmt.translation.adapted import AdaptedTranslator
from adaptmt.translation.glossary import Glossary
from adaptmt.translation.rendering import Rendering


@dataclass(frozen=True)
class DatastoreReference:
    folder: Location
    artifacts: tuple[Location, ...]  # its own, and those that it points into
    mixing: Mixing | None = None  # to try, in a datastore that has not been fitted

    def open(self) -> Datastore:
        for each in self.artifacts:
            each.fetch()
        found = Datastore.open(self.folder.local)
        return replace(found, mixing=self.mixing or found.mixing)


@dataclass(frozen=True)
class Engine:
    """It is small and picklable, since it holds references, and loads them on first use."""

    source: ModelSource
    identity: str  # keeps the cache honest if a folder's contents are replaced
    src: str
    tgt: str
    decode: DecodeSettings
    precision: DecodePrecision  # with `auto` resolved
    float_precision: DecodePrecision
    seed: int = 0
    datastore: DatastoreReference | None = None
    terms: tuple[Pair, ...] = ()  # of a glossary

    @property
    def translator(self) -> Translator:
        return self._loaded(self.precision).translator

    @property
    def float_translator(self) -> Translator:
        """Soft targets are never made in int8, or the student would learn their rounding."""
        return self._loaded(in_floats(self.float_precision, default_device())).translator

    def render(self, lines: Sequence[str]) -> list[Rendering]:
        """Return what `adaptmt translate` would give."""
        adapted, store = self._loaded(self.precision), self.datastore
        adapted.use({store.folder.local: store.open()} if store else {})
        adapted.pipeline.glossary = _glossary(self.terms, self.src, self.tgt)
        return adapted.render(lines, self.decode, self.seed)

    def translate(self, lines: Sequence[str]) -> list[str]:
        return [each.text for each in self.render(lines)]

    def translate_and_count(self, lines: Sequence[str]) -> list[dict[str, Any]]:
        return [{"text": each.text} | each.counts for each in self.render(lines)]

    def teach(self, lines: Sequence[str]) -> list[list[Example | None]]:
        """Return each line's sentences as the model saw them, for a student.

        None stands for one that failed a check, or that has an unknown token despite the masks.
        """
        unknown = self.translator.tokenizer.unknown
        return [
            [
                x if each.is_sound and unknown not in x.source + x.target else None
                for each in line.segments
                for x in each.pieces
            ]
            for line in self.render(lines)
        ]

    def _loaded(self, precision: DecodePrecision) -> AdaptedTranslator:
        is_automatic = self.decode.precision == "auto"
        return _load(self.source, self.identity, self.src, self.tgt, precision, is_automatic)


_glossary = lru_cache(maxsize=2)(Glossary)


def forget_loaded() -> None:
    _load.cache_clear()


@lru_cache(maxsize=2)  # a round of Iter-kNNMT uses both directions, and SCD two teachers
def _load(
    source: ModelSource,
    identity: str,
    src: str,
    tgt: str,
    precision: DecodePrecision,
    is_automatic: bool,
) -> AdaptedTranslator:
    return AdaptedTranslator(
        checked_translator(Model(source, src, tgt), precision, is_automatic), {}
    )
