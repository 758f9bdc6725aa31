"""The step that scores a translation."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from adaptmt.data.text import Bitext, Text
from adaptmt.evaluation.scores import BY_REFERENCE, USUAL, field_of, score, share_kept
from adaptmt.methods.shared.system import System
from adaptmt.methods.shared.translation import Translation
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step


@dataclass(frozen=True, eq=False)
class Score(Step):
    kind = "score"

    translation: Translation
    references: Text
    metrics: tuple[str, ...] | None = None  # beyond BLEU and chrF

    @classmethod
    def of(
        cls,
        system: System,
        pairs: Bitext,
        label: str,
        glossary: Bitext | None = None,
        metrics: Iterable[str] = (),
    ) -> Score:
        translation = Translation(system, pairs.sources, glossary, label=label)
        return cls(
            translation, pairs.targets, tuple(sorted({*metrics} - {*USUAL})) or None, label=label
        )

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        hypotheses, counts = self.translation.lines(store), store.summary(self.translation)
        more, language = self.metrics or (), self.translation.system.tgt
        names = [*USUAL, *(each for each in more if each in BY_REFERENCE)]
        return score(hypotheses, self.references.lines, language, names) | {
            field_of(x): share_kept(x, counts, len(hypotheses)) for x in more if x not in names
        }
