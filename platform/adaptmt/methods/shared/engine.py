"""What a task needs in order to translate, and a worker's cache of what it has loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from adaptmt.decoding.precision import DecodePrecision, default_device, in_floats
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.mixing import Mixing
from adaptmt.storage.location import Location
from adaptmt.translation.adapted import AdaptedTranslator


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

    @property
    def translator(self) -> Translator:
        return self._loaded(self.precision).translator

    @property
    def float_translator(self) -> Translator:
        """Soft targets are never made in int8, or the student would learn their rounding."""
        return self._loaded(in_floats(self.float_precision, default_device())).translator

    def translate(self, lines: Sequence[str]) -> list[str]:
        """Return the model's bare output, for other models to learn from."""
        return self.translator.translate(lines, self.decode, self._adapted().scorer, self.seed)

    def render(self, lines: Sequence[str]) -> list[dict[str, Any]]:
        """Return what `adaptmt translate` would give, with counts of what came through."""
        renderings = self._adapted().render(lines, self.decode, self.seed)
        return [{"text": each.text} | each.counts for each in renderings]

    def _adapted(self) -> AdaptedTranslator:
        adapted, store = self._loaded(self.precision), self.datastore
        adapted.use({store.folder.local: store.open()} if store else {})
        return adapted

    def _loaded(self, precision: DecodePrecision) -> AdaptedTranslator:
        return _load(self.source, self.identity, self.src, self.tgt, precision)


def forget_loaded() -> None:
    _load.cache_clear()


@lru_cache(maxsize=2)  # a round of Iter-kNNMT uses both directions, and SCD two teachers
def _load(
    source: ModelSource, identity: str, src: str, tgt: str, precision: DecodePrecision
) -> AdaptedTranslator:
    return AdaptedTranslator(Translator(Model(source, src, tgt), precision), {})
