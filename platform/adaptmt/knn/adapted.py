"""A model with the datastores that a user gave it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adaptmt.corpus.text import Pair
from adaptmt.decoding.settings import DecodeSettings
from adaptmt.decoding.translator import Translator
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
        device, self._translator = translator.device, translator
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

    def translate(self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0) -> list[str]:
        outputs = self._translator.translate(self._unedited(lines), settings, self._scorer, seed)
        return [
            self._post_edits[line][0] if line in self._post_edits else output
            for line, output in zip(lines, outputs, strict=True)
        ]

    def explain(
        self, lines: Sequence[str], settings: DecodeSettings, seed: int = 0
    ) -> list[Explanation]:
        decoded = self._translator.examples(self._unedited(lines), settings, self._scorer, seed)
        shares = shares_of(self._scorer, decoded)
        shown = [sorted(each, key=each.__getitem__, reverse=True)[:SHOWN] for each in shares]
        stored = {
            store: store.datastore.pairs_at({n for best in shown for x, n in best if x is store})
            for store in self._folders
        }
        rows = []
        for line, pieces, by_pair, best in zip(lines, decoded, shares, shown, strict=True):
            if line in self._post_edits:
                output, origin, folder = self._post_edits[line]
                retrieved, pairs = 1.0, [_pair(1.0, (line, output), origin, folder)]
            else:
                output, retrieved = self._translator.text(pieces), sum(by_pair.values(), 0.0)
                pairs = [
                    _pair(by_pair[store, number], *stored[store][number], self._folders[store])
                    for store, number in best
                    if by_pair[store, number] >= LEAST_SHOWN
                ]
            rows.append(
                {"src": line, "tgt": output, "retrieved": round(retrieved, 3), "pairs": pairs}
            )
        return rows

    def _unedited(self, lines: Sequence[str]) -> list[str]:
        return ["" if line in self._post_edits else line for line in lines]


def _pair(share: float, pair: Pair, origin: Origin, folder: Path) -> dict[str, Any]:
    where = {"datastore": str(folder), "origin": origin.file, "post_edit": origin.post_edit}
    return {"share": round(share, 3), "src": pair[0], "tgt": pair[1]} | where
