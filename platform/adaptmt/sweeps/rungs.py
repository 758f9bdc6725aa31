"""Scoring a trial part of the way through its training, for early stopping."""

import math
from collections.abc import Collection
from dataclasses import replace

from adaptmt.methods.shared.stage import Pause, Stage
from adaptmt.runs.run import Measurement, Run


def own_stages(run: Run, shared: Collection[str]) -> dict[int, Stage]:
    """Return a run's stages by number. Those that all trials share cannot tell them apart."""
    weights = {number: system.weights for number, system in run.systems.items()}
    return {n: x for n, x in weights.items() if isinstance(x, Stage) and x.name not in shared}


def part_way(run: Run, shared: Collection[str], share: float) -> Run:
    """Return the run as if it ended after this share of its own training."""
    stages = list(own_stages(run, shared).items())
    if not stages:
        return run
    position = share * len(stages)
    before = math.ceil(position - 1e-9) - 1
    number, stage = stages[before]
    own_share = round(position - before, 6)
    label = f"{stage.label} to {own_share:.0%}"
    weights = stage if own_share == 1 else Pause(stage, own_share, label=label)

    def measured(last: Measurement) -> Measurement:
        system, name = last.score.translation.system, f"{last.domain} dev, {label}"
        translation = replace(
            last.score.translation, system=replace(system, weights=weights), label=name
        )
        score = replace(last.score, translation=translation, label=name)
        is_learnt = last.learnt_at is not None and last.learnt_at <= number
        return replace(
            last, stage=number, score=score, learnt_at=last.learnt_at if is_learnt else None
        )

    return replace(
        run,
        measurements=list(map(measured, run.measurements)),
        kept=number,
    )
