"""What a worker needs in order to translate, and its cache of what it has loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from adaptmt.decoding.precision import DecodePrecision, default_device, in_floats
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.scorer import RetrievalScorer, weigher_of
from adaptmt.storage.files import write_json_lines, write_lines
from adaptmt.translation.memory import TranslationMemory
from adaptmt.translation.pipeline import Pipeline


@dataclass(frozen=True)
class Engine:
    """Small and picklable: it holds paths, and loads them on first use."""

    source: ModelSource
    identity: str  # keeps the cache honest if a folder's contents are replaced
    src: str
    tgt: str
    decode: DecodeSettings
    seed: int = 0
    datastore: Datastore | None = None

    @property
    def translator(self) -> Translator:
        return _translator(self.source, self.identity, self.src, self.tgt, self.decode.precision)

    @property
    def float_translator(self) -> Translator:
        """Soft targets are never made in int8, or the student would learn their rounding."""
        precision = in_floats(self.decode.precision, default_device())
        return _translator(self.source, self.identity, self.src, self.tgt, precision)

    def translate(self, lines: Sequence[str]) -> list[str]:
        """The model's own words, for other models to learn from."""
        scorer = _scorer(self.translator, self.datastore)
        return self.translator.translate(lines, self.decode, scorer, self.seed)

    def write_translations(self, lines: Sequence[str], path: Path) -> None:
        write_lines(path, self.translate(lines))

    def write_renderings(self, lines: Sequence[str], path: Path) -> None:
        """What `adaptmt translate` would give, with a count of what came through."""
        memory = _memory(self.translator, self.datastore) if self.datastore else None
        pipeline = Pipeline(self.translator, memory)
        renderings = pipeline.render(lines, self.decode, self.seed)
        write_json_lines(path, ({"text": each.text} | each.counts for each in renderings))


def retriever_of(datastore: Datastore) -> Retriever:
    return _retriever(replace(datastore, mixing=None, gate=None))


def _scorer(translator: Translator, datastore: Datastore | None) -> RetrievalScorer:
    if not datastore:
        return RetrievalScorer(translator, [])
    weigher = weigher_of(datastore, translator.device)
    return RetrievalScorer(translator, [(retriever_of(datastore), weigher)])


def forget_loaded() -> None:
    _translator.cache_clear()
    _retriever.cache_clear()
    _memory.cache_clear()


# Two of each: a round of Iter-kNNMT uses both directions, and a lesson two teachers.
@lru_cache(maxsize=2)
def _translator(
    source: ModelSource, identity: str, src: str, tgt: str, precision: DecodePrecision
) -> Translator:
    return Translator(Model(source, src, tgt), precision)


@lru_cache(maxsize=2)
def _retriever(datastore: Datastore) -> Retriever:
    return Retriever(datastore, default_device())


@lru_cache(maxsize=1)
def _memory(translator: Translator, datastore: Datastore) -> TranslationMemory:
    return TranslationMemory(_scorer(translator, datastore))
