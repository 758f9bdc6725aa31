"""A model with the datastores that a user gave it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adaptmt.corpus.text import Pair
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
from adaptmt.fidelity.faithful import FaithfulTranslator, Rendering
from adaptmt.knn.datastore import Datastore, Origin
from adaptmt.knn.editing import post_edits
from adaptmt.knn.explaining import shares_of
from adaptmt.knn.retriever import Retriever
from adaptmt.knn.scorer import RetrievalScorer, weigher_of

SHOWN, LEAST_SHOWN = 3, 0.005

Explanation = dict[str, Any]


class AdaptedTranslator:
    """A line that has a post-edit gets it to the letter, which no tokenizer could promise."""

    def __init__(self, translator: Translator, stores: Mapping[Path, Datastore]) -> None:
        device = translator.device
        self._folders: dict[Retriever, Path] = {}
        self._post_edits: dict[str, tuple[str, Origin, Path]] = {}
        once_each = {store: folder for folder, store in stores.items()}  # or it would vote twice
        for store, folder in once_each.items():
            store.check(translator.model, folder)
            self._post_edits |= {x: (*edit, folder) for x, edit in post_edits(store).items()}
            if store.size:
                self._folders[Retriever(store, device)] = folder
        loaded = [(each, weigher_of(each.datastore, device)) for each in self._folders]
        self._scorer = RetrievalScorer(translator, loaded)
        approved = {source: edit[0] for source, edit in self._post_edits.items()}
        self.render = FaithfulTranslator(
            translator, self._scorer, approved, self._scorer.matches
        ).render

    def translate(self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0) -> list[str]:
        return [each.text for each in self.render(lines, settings, seed)]

    def explain(self, lines: Sequence[str], renderings: Sequence[Rendering]) -> list[Explanation]:
        shares = shares_of(self._scorer, [each.pieces for each in renderings])
        shown = [sorted(each, key=each.__getitem__, reverse=True)[:SHOWN] for each in shares]
        stored = {
            store: store.datastore.pairs_at({n for best in shown for x, n in best if x is store})
            for store in self._folders
        }
        rows = []
        for line, rendering, by_pair, best in zip(lines, renderings, shares, shown, strict=True):
            if line in self._post_edits:
                _, origin, folder = self._post_edits[line]
                retrieved, pairs = 1.0, [_pair(1.0, (line, rendering.text), origin, folder)]
            else:
                retrieved = round(sum(by_pair.values(), 0.0), 3)
                pairs = [
                    _pair(by_pair[store, number], *stored[store][number], self._folders[store])
                    for store, number in best
                    if by_pair[store, number] >= LEAST_SHOWN
                ]
            rows.append(
                {"src": line, "tgt": rendering.text, "retrieved": retrieved, "pairs": pairs}
            )
        return rows


def _pair(share: float, pair: Pair, origin: Origin, folder: Path) -> dict[str, Any]:
    where = {"datastore": str(folder), "origin": origin.file, "post_edit": origin.post_edit}
    return {"share": round(share, 3), "src": pair[0], "tgt": pair[1]} | where
