"""Choosing which settings of lambda, k and tau are worth decoding."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import cast

from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.step import Step
from adaptmt.experiments.steps.fitting import Fit, GridScreening
from adaptmt.experiments.store import Store
from adaptmt.retrieval.likelihood_search import FitSettings, Promise
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.space import Point


def ranked(design: Design, point: Point, store: Store) -> Generator[list[Step], None, list[Point]]:
    """The screened grid for a point's datastores, most promising first. Yields what it needs."""
    plan, grid = design.plan(point), design.screened_grid
    while not (known := plan.as_far_as_known(store)).is_decided:
        yield [check for course in known.courses for check in course.checks]
    settings = [design.trial_job(point | each).knn for each in grid]

    def screening(course: Course) -> GridScreening:
        (name,), fit = course.order, cast(Fit, course.systems[course.kept or 1].datastore)
        folder = name if name in course.languages else name.rpartition(":")[0]  # less its direction
        each = tuple(cast(FitSettings, knn.weighing(folder)) for knn in settings)
        alone, label = fit.screening, f"{len(grid)} settings on {name}"
        return GridScreening(alone.system, alone.index, alone.dev, each, label=label)

    screenings = [screening(course) for course in known.courses if design.judged(course)]
    yield list(screenings)
    by_setting = zip(*(each.promise(store.root) for each in screenings), strict=True)
    promises = [Promise(*map(fmean, zip(*each, strict=True))) for each in by_setting]
    return [grid[n] for n in rank([each.lambda_ or 0.0 for each in settings], promises)]


def rank(lambdas: Sequence[float], promises: Sequence[Promise]) -> list[int]:
    """The likeliest k and tau of each lambda, then the second likeliest of each, and so on.

    Likelihood charges for lambda wherever retrieval is wrong, even if search would take no notice.
    So it favours too low a lambda, and lambdas are compared by accuracy instead.
    """
    by_lambda = defaultdict(list)
    for n in sorted(range(len(lambdas)), key=lambda n: -promises[n].likelihood):
        by_lambda[lambdas[n]].append(n)
    groups = sorted(by_lambda.values(), key=lambda group: -promises[group[0]].accuracy)
    return [n for tier in zip_longest(*groups) for n in tier if n is not None]


def next_to_decode(lambdas: Sequence[float], decoded: Mapping[int, float], most: int) -> list[int]:
    """Places in a ranking that has these lambdas, given the scores of those decoded so far.

    Lambda is climbed until both its neighbours do worse. What is left goes to the best two lambdas.
    """
    tried = list(dict.fromkeys(lambdas[n] for n in sorted(decoded, key=lambda n: -decoded[n])))
    values = sorted(set(lambdas))
    best = values.index(tried[0])
    near = values[max(best - 1, 0) : best + 2]
    steps = [lambdas.index(value) for value in near if value not in tried]
    rest = [n for n, value in enumerate(lambdas) if value in tried[:2] and n not in decoded]
    return (steps or rest)[: max(most - len(decoded), 0)]
