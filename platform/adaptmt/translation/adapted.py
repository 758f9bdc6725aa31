"""A model with the datastores that a user gave it."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.errors import DamagedError
from adaptmt.retrieval.datastore import MANIFEST, Datastore
from adaptmt.retrieval.gate import Gate
from adaptmt.retrieval.mixing import Mixing
from adaptmt.retrieval.retriever import Retriever
from adaptmt.retrieval.scorer import RetrievalScorer, weigher_of
from adaptmt.storage.paths import is_file
from adaptmt.translation.explaining import shares_by_pair
from adaptmt.translation.memory import Match, TranslationMemory
from adaptmt.translation.pipeline import Pipeline
from adaptmt.translation.rendering import Rendering
from adaptmt.translation.words import Comparison

SHOWN, LEAST_SHOWN = 3, 0.005

Explanation = dict[str, Any]


class AdaptedTranslator:
    """The one place where a model, datastores and the pipeline are put together."""

    def __init__(self, translator: Translator, datastores: Mapping[Path, Datastore]) -> None:
        self.translator, self.pipeline = translator, Pipeline(translator)
        self._reloading = Lock()
        self._datastores: dict[Path, Datastore] = {}
        self._manifests: list[bytes] = []
        self._memory = TranslationMemory(RetrievalScorer(translator, []))
        self._weighers: dict[Datastore, Mixing | Gate] = {}
        self._retrievers: dict[Datastore, Retriever] = {}
        self.use(datastores)

    def use(self, datastores: Mapping[Path, Datastore]) -> None:
        """Change to these datastores, loading only what is new.

        An edit may delete files while they are being loaded, and then there is a newer state.
        """
        while True:
            try:
                return self._load(dict(datastores))
            except (DamagedError, FileNotFoundError):
                if (newer := self._on_disk(datastores)) == datastores:
                    raise
                datastores = newer

    def take_up_edits(self) -> None:
        """Load again each datastore whose manifest has changed."""
        paths = (folder / MANIFEST for folder in self._datastores)
        with self._reloading:
            if (manifests := [x.read_bytes() for x in paths if is_file(x)]) != self._manifests:
                if (datastores := self._on_disk(self._datastores)) != self._datastores:
                    self.use(datastores)
                self._manifests = manifests

    def render(
        self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0
    ) -> list[Rendering]:
        """A call keeps the datastores that it began with, even if another thread takes up edits."""
        return copy(self.pipeline).render(lines, settings, seed)

    def translate(self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0) -> list[str]:
        return [each.text for each in self.render(lines, settings, seed)]

    def explain(self, lines: Sequence[str], renderings: Sequence[Rendering]) -> list[Explanation]:
        rows = []
        for line, rendering, shares in zip(
            lines, renderings, shares_by_pair(self._memory, renderings), strict=True
        ):
            best = sorted(shares, key=shares.__getitem__, reverse=True)[:SHOWN]
            pairs = [self._shown(x, shares[x], rendering) for x in best if shares[x] >= LEAST_SHOWN]
            retrieved = round(sum(shares.values(), 0.0), 3)
            row = {"src": line, "tgt": rendering.text, "retrieved": retrieved, "pairs": pairs}
            rows.append(row | {"unmatched_numbers": list(rendering.numbers)})
        return rows

    def _shown(self, match: Match, share: float, rendering: Rendering) -> dict[str, Any]:
        """The pair is compared with the sentence of the line that it is most like."""
        (source, target), origin, retriever = match
        comparisons = (Comparison(each.source, source) for each in rendering.segments)
        closest = max(comparisons, key=lambda each: each.percent)
        folder = {_keys_of(x): y for y, x in self._datastores.items()}[
            _keys_of(retriever.datastore)
        ]
        return {
            "share": round(share, 3),
            "src": source,
            "tgt": target,
            "match": closest.percent,
            "differences": [{"input": x.input, "stored": x.stored} for x in closest.differences],
            "datastore": str(folder),
            "origin": origin.file,
            "post_edit": origin.post_edit,
        }

    def _load(self, datastores: dict[Path, Datastore]) -> None:
        translator, retrievers = self.translator, dict[Datastore, Retriever]()
        weighers = dict[Datastore, Mixing | Gate]()
        for folder, datastore in datastores.items():
            if not (retriever := self._retrievers.get(keys := _keys_of(datastore))):
                datastore.check(translator.model, folder)
                datastore.require_whole(folder)
            if datastore.size and datastore not in weighers:  # or it would vote twice
                retrievers[keys] = retriever or self._new_retriever(folder, datastore)
                weighers[datastore] = self._weighers.get(datastore) or weigher_of(
                    datastore, translator.device
                )
        voters = [(retrievers[_keys_of(datastore)], each) for datastore, each in weighers.items()]
        self._memory = TranslationMemory(RetrievalScorer(translator, voters), self._memory)
        self._datastores, self._retrievers, self._weighers = datastores, retrievers, weighers
        self.pipeline.memory = self._memory if voters else None

    def _new_retriever(self, folder: Path, datastore: Datastore) -> Retriever:
        vocabulary_size = self.translator.network.head.output.out_features
        retriever = Retriever(datastore, self.translator.device, vocabulary_size)
        before = self._datastores.get(folder)
        if earlier := before and self._retrievers.get(_keys_of(before)):
            retriever.take_over_from(earlier)
        return retriever

    @staticmethod
    def _on_disk(datastores: Mapping[Path, Datastore]) -> dict[Path, Datastore]:
        """A datastore whose folder has gone serves on as it was."""
        return {k: Datastore.open(k) if is_file(k / MANIFEST) else x for k, x in datastores.items()}


def _keys_of(datastore: Datastore) -> Datastore:
    """Datastores that differ only in how they weigh their neighbours can share a retriever."""
    return replace(datastore, mixing=None, gate=None)
