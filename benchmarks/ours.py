"""adaptmt with its defaults, called as its commands call it."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from adaptmt.data.text import Pair
from adaptmt.decoding.forks import tokenise_without_threads
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource
from adaptmt.retrieval import indexing, shard
from adaptmt.retrieval.gate_fitting import GateSettings, fit_gate
from adaptmt.retrieval.retriever import Retriever
from adaptmt.translation.adapted import AdaptedTranslator


class Ours:
    def __init__(self, model: str, src: str, tgt: str, settings: DecodeSettings) -> None:
        tokenise_without_threads()
        self._translator = Translator(Model(ModelSource.find(model), src, tgt), settings.precision)
        self._plain = AdaptedTranslator(self._translator, {})

    def translate(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        return self._plain.translate(lines, settings)

    def translate_bare(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        """Each line goes to the model whole and once, as it does with the peers."""
        return self._translator.translate(lines, settings)

    def build(self, pairs: Sequence[Pair]) -> int:
        """Keys, and the index with its recall. Returns the number of keys."""
        self._scratch = tempfile.TemporaryDirectory()
        translator, folder = self._translator, Path(self._scratch.name)
        shard.write(folder / "shard", translator, pairs)
        self._store = indexing.gather([folder / "shard"], translator.model, folder, gated=True)
        return self._store.size

    def fit_gate(self, dev: Sequence[Pair]) -> None:
        translator, path = self._translator, Path(self._scratch.name, "gate")
        gate, _ = fit_gate(
            translator, Retriever(self._store, translator.device), dev, GateSettings()
        )
        gate.save(path)
        self._adapted = AdaptedTranslator(
            translator, {path.parent: replace(self._store, gate=path)}
        )

    def retrieve(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        return self._adapted.translate(lines, settings)
