"""adaptmt with its defaults, called as its commands call it."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from adaptmt.corpus.text import Pair
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.knn import indexing, shard
from adaptmt.knn.adapted import AdaptedTranslator
from adaptmt.knn.gate_fitting import GateSettings, fit_gate
from adaptmt.knn.retriever import Retriever
from adaptmt.models.model import Model
from adaptmt.models.source import ModelSource


class Ours:
    def __init__(self, model: str, src: str, tgt: str, settings: DecodeSettings) -> None:
        self._translator = Translator(Model(ModelSource.find(model), src, tgt), settings.precision)

    def translate(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        return self._translator.translate(lines, settings)

    def build(self, pairs: Sequence[Pair], dev: Sequence[Pair]) -> int:
        """Keys, the index with its recall, and the gate. Returns the number of keys."""
        self._scratch = tempfile.TemporaryDirectory()
        translator, folder = self._translator, Path(self._scratch.name)
        shard.write(folder / "shard", translator, pairs)
        store = indexing.gather([folder / "shard"], translator.model, folder, gated=True)
        gate, _ = fit_gate(translator, Retriever(store, translator.device), dev, GateSettings())
        gate.save(folder / "gate")
        self._adapted = AdaptedTranslator(
            translator, {folder: replace(store, gate=folder / "gate")}
        )
        return store.size

    def retrieve(self, lines: Sequence[str], settings: DecodeSettings) -> list[str]:
        return self._adapted.translate(lines, settings)
