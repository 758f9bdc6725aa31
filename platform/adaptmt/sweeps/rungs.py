"""Scoring a trial part of the way through its training, for early stopping."""

import math
from collections.abc import Collection
from dataclasses import replace

from adaptmt.experiments.plans.course import Course, Measurement
from adaptmt.experiments.steps.training import Pause, Stage


def own_stages(course: Course, shared: Collection[str]) -> dict[int, Stage]:
    """By number. Stages that all trials share cannot tell them apart."""
    weights = {number: system.weights for number, system in course.systems.items()}
    return {n: x for n, x in weights.items() if isinstance(x, Stage) and x.name not in shared}


def part_way(course: Course, shared: Collection[str], share: float) -> Course:
    """The course as if it ended after this share of its own training."""
    stages = list(own_stages(course, shared).items())
    if not stages:
        return course
    position = share * len(stages)
    before = math.ceil(position - 1e-9) - 1
    number, stage = stages[before]
    steps = max(round((position - before) * stage.train.steps), 1)
    label = f"{stage.label} to step {steps}"
    weights = stage if steps == stage.train.steps else Pause(stage, steps, label=label)

    def measured(last: Measurement) -> Measurement:
        system, name = last.score.translation.system, f"{last.domain} dev, {label}"
        translation = replace(
            last.score.translation, system=replace(system, weights=weights), label=name
        )
        score = replace(last.score, translation=translation, label=name)
        return replace(last, stage=number, score=score)

    return replace(
        course,
        measurements=list(map(measured, course.measurements)),
        learnt_at={name: at for name, at in course.learnt_at.items() if at <= number},
        kept=number,
    )
