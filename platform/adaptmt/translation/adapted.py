"""A model with the datastores that a user gave it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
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
    def __init__(self, translator: Translator, stores: Mapping[Path, Datastore]) -> None:
        self._translator = translator
        self._stores: dict[Path, Datastore] = {}
        self._loaded: dict[Datastore, tuple[Retriever, Mixing | Gate]] = {}
        self._manifests: list[bytes] = []
        self._take_up(dict(stores))

    def take_up_edits(self) -> None:
        """Load again each datastore whose manifest has changed."""
        paths = (folder / MANIFEST for folder in self._stores)
        if (manifests := [x.read_bytes() for x in paths if is_file(x)]) != self._manifests:
            if (stores := self._on_disk(self._stores)) != self._stores:
                self._take_up(stores)
            self._manifests = manifests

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
        folder = {x: y for y, x in self._stores.items()}[retriever.datastore]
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

    def _take_up(self, stores: dict[Path, Datastore]) -> None:
        """An edit may delete files while they are being loaded, and then there is a newer state."""
        while True:
            try:
                return self._load(stores)
            except (DamagedError, FileNotFoundError):
                if (newer := self._on_disk(stores)) == stores:
                    raise
                stores = newer

    def _load(self, stores: dict[Path, Datastore]) -> None:
        translator, loaded = self._translator, dict[Datastore, tuple[Retriever, Mixing | Gate]]()
        size = translator.network.head.output.out_features
        for folder, store in stores.items():
            if known := loaded.get(store) or self._loaded.get(store):  # or it would vote twice
                loaded[store] = known
                continue
            store.check(translator.model, folder)
            store.require_whole(folder)
            if store.size:
                retriever = Retriever(store, translator.device, size)
                loaded[store] = retriever, weigher_of(store, translator.device)
        memory = TranslationMemory(RetrievalScorer(translator, list(loaded.values())))
        self._stores, self._loaded, self._memory = stores, loaded, memory
        self.render = Pipeline(translator, memory if loaded else None).render

    @staticmethod
    def _on_disk(stores: Mapping[Path, Datastore]) -> dict[Path, Datastore]:
        """A datastore whose folder has gone serves on as it was."""
        return {k: Datastore.open(k) if is_file(k / MANIFEST) else x for k, x in stores.items()}
