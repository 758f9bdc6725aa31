"""The step that scores a translation."""

from dataclasses import dataclass
from typing import Any

from adaptmt.data.text import Bitext, Text
from adaptmt.evaluation.scores import score
from adaptmt.methods.shared.system import System
from adaptmt.methods.shared.translation import Translation
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step


@dataclass(frozen=True, eq=False)
class Score(Step):
    kind = "score"

    translation: Translation
    references: Text

    @classmethod
    def of(cls, system: System, pairs: Bitext, label: str, glossary: Bitext | None = None) -> Score:
        translation = Translation(system, pairs.sources, glossary, label=label)
        return cls(translation, pairs.targets, label=label)

    def finish(self, store: ArtifactStore, results: list[Any]) -> dict[str, Any]:
        hypotheses = self.translation.lines(store)
        return score(hypotheses, self.references.lines, self.translation.system.tgt)
