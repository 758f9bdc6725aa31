"""What learning one domain did to the others. A measure is None if a score for it is missing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean


@dataclass(frozen=True)
class Progress:
    scores: Mapping[int, Mapping[str, float]]  # by stage and domain
    learnt_at: Mapping[str, int]  # the stage of each domain

    def backward_transfer(self) -> float | None:
        """Return how much the old domains have gained since the stages that learnt them."""
        return _mean_gap([(self._last(x), self._at(stage, x)) for x, stage in self._old.items()])

    def forgetting(self) -> float | None:
        """Return how far the old domains are below their best earlier scores."""
        earlier = [stage for stage in self.scores if stage < max(self.scores)]
        best = {x: max((self.scores[n][x] for n in earlier), default=None) for x in self._old}
        return _mean_gap([(score, self._last(x)) for x, score in best.items()])

    def forward_transfer(self, base: Mapping[str, float]) -> float | None:
        """Return how much each domain had gained before its own stage."""
        later = {x: stage for x, stage in self.learnt_at.items() if stage > min(self.scores)}
        return _mean_gap([(self._at(stage - 1, x), base.get(x)) for x, stage in later.items()])

    @property
    def _old(self) -> dict[str, int]:
        return {x: stage for x, stage in self.learnt_at.items() if stage < max(self.scores)}

    def _at(self, stage: int, domain: str) -> float | None:
        return self.scores.get(stage, {}).get(domain)

    def _last(self, domain: str) -> float:
        return self.scores[max(self.scores)][domain]


def retention(method: float, base: float, joint: float) -> float | None:
    """Return a method's share of joint training's gain, or None if there is no such gain."""
    return (method - base) / (joint - base) if joint > base else None


def _mean_gap(pairs: Sequence[tuple[float | None, float | None]]) -> float | None:
    gaps = [a - b for a, b in pairs if a is not None and b is not None]
    return fmean(gaps) if gaps and len(gaps) == len(pairs) else None
