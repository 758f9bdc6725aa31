"""Choosing which settings of lambda, k and tau are worth decoding."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from itertools import zip_longest
from statistics import fmean
from typing import cast

from adaptmt.methods.shared.fitting import LambdaFit, LikelihoodGrid
from adaptmt.retrieval.likelihood_search import FitSettings, GridScore
from adaptmt.runs.run import Run
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.space import Point
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import together
from adaptmt.workflow.step import Step


def ranked(
    design: Design, point: Point, store: ArtifactStore
) -> Generator[Sequence[Step], None, list[Point]]:
    """Ask a scheduler for what it needs, and return a point's grid of retrieval, best first."""
    plan, grid = design.plan(point), design.retrieval_grid
    yield from together(run.rounds.unfold(store) for run in plan.runs if run.rounds)
    settings = [design.trial_job(point | each).knn for each in grid]

    def scored_grid(run: Run) -> LikelihoodGrid:
        (name,), search = run.order, cast(LambdaFit, run.systems[run.kept or 1].datastore).search
        folder = name if name in run.languages else name.rpartition(":")[0]  # less its direction
        each = tuple(cast(FitSettings, knn.weighing(folder)) for knn in settings)
        label = f"{len(grid)} settings on {name}"
        return LikelihoodGrid(search.system, search.index, search.dev, each, label=label)

    steps = [scored_grid(run) for run in plan.as_far_as_known(store).runs if design.judged(run)]
    yield steps
    by_setting = zip(*(each.scores(store) for each in steps), strict=True)
    scores = [GridScore(*map(fmean, zip(*each, strict=True))) for each in by_setting]
    return [grid[n] for n in rank([each.lambda_ or 0.0 for each in settings], scores)]


def rank(lambdas: Sequence[float], scores: Sequence[GridScore]) -> list[int]:
    """Rank the likeliest k and tau of each lambda first, then the second likeliest, and so on.

    Likelihood charges for lambda wherever retrieval is wrong, even if search would take no notice.
    So it favours too low a lambda, and lambdas are compared by accuracy instead.
    """
    by_lambda = defaultdict(list)
    for n in sorted(range(len(lambdas)), key=lambda n: -scores[n].likelihood):
        by_lambda[lambdas[n]].append(n)
    groups = sorted(by_lambda.values(), key=lambda group: -scores[group[0]].accuracy)
    return [n for tier in zip_longest(*groups) for n in tier if n is not None]


def next_to_decode(lambdas: Sequence[float], decoded: Mapping[int, float], most: int) -> list[int]:
    """Choose places in a ranking that has these lambdas, given the scores of those decoded.

    Lambda is climbed until both its neighbours do worse. What is left goes to the best two lambdas.
    """
    tried = list(dict.fromkeys(lambdas[n] for n in sorted(decoded, key=lambda n: -decoded[n])))
    values = sorted(set(lambdas))
    best = values.index(tried[0])
    near = values[max(best - 1, 0) : best + 2]
    steps = [lambdas.index(value) for value in near if value not in tried]
    rest = [n for n, value in enumerate(lambdas) if value in tried[:2] and n not in decoded]
    return (steps or rest)[: max(most - len(decoded), 0)]
