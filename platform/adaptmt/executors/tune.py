"""Searches on Ray Tune, which decides what to try and what to stop.

Trials reserve no cores. The driver gathers what they all need next and runs it on the pool, as for
any job. So no step is built twice, and no trial can hold what another is waiting for.
"""

import math
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from adaptmt.executors.pool import on_this_node
from adaptmt.executors.trial import BUDGET, OBJECTIVE, Mailbox, WaitingTrial
from adaptmt.sweeps.space import Point
from adaptmt.sweeps.sweep import Question, Sweep

TRIALS_A_WORKER = 2
SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C would wait for a score, and exit with 0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_WARN_THRESHOLD_S": "1e9",  # our callback is slow by design
}


def search(sweep: Sweep, workers: int) -> None:
    design = sweep.design
    if design.search == "optuna":
        _try_with_optuna(sweep, workers)
    else:
        _try_points(sweep, design.points(), design.rungs, workers)
    for points in chain(sweep.reprieves(), sweep.confirmations()):
        _try_points(sweep, points, 0, workers)
    sweep.conclude()


def _try_points(sweep: Sweep, points: Sequence[Point], rungs: int, workers: int) -> None:
    _fit(sweep, {"point": tune.grid_search(list(points))}, rungs, workers)


def _try_with_optuna(sweep: Sweep, workers: int) -> None:
    """Recorded trials are replayed first, which takes no work, so that Optuna knows them."""
    design = sweep.design
    axes = {
        axis.name: tune.uniform(0, 1) if axis.is_ordered else tune.choice(axis.places)
        for axis in design.searched.axes
    }
    known = [each.point for each in sweep.record.trials if set(each.point) == set(axes)]
    numbered = {name: str(n) for n, name in enumerate(axes)}  # Tune would read a name as a path
    searcher = OptunaSearch(
        points_to_evaluate=[{numbered[k]: x for k, x in each.items()} for each in known],
        seed=(design.job.seed + len(known)) % 2**32,
    )
    space = {numbered[name]: each for name, each in axes.items()}
    _fit(sweep, space, design.rungs, workers, search_alg=searcher, num_samples=design.trial_count)


def _fit(sweep: Sweep, space: dict[str, Any], rungs: int, workers: int, **search: Any) -> None:
    os.environ.update(SETTINGS)
    mailbox = Mailbox.options(**on_this_node()).remote()  # type: ignore[attr-defined]
    reduction = sweep.design.settings.reduction
    asha = ASHAScheduler(BUDGET, max_t=reduction**rungs, reduction_factor=reduction)
    trainable = tune.with_parameters(WaitingTrial, mailbox=mailbox)
    resources = {"cpu": 0, f"node:{ray.util.get_node_ip_address()}": 1e-4}
    # Tune wants a folder that its trials see, though the sweep's record is what lasts.
    with tempfile.TemporaryDirectory(prefix="adaptmt-tune-") as folder:
        tune.Tuner(
            tune.with_resources(trainable, resources),
            param_space=space,
            tune_config=tune.TuneConfig(
                metric=OBJECTIVE,
                mode="max",
                scheduler=asha if rungs else None,
                max_concurrent_trials=TRIALS_A_WORKER * workers,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
                **search,
            ),
            run_config=tune.RunConfig(
                "trials",
                folder,
                callbacks=[_Answering(sweep, mailbox, rungs)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()


class _Answering(tune.Callback):
    """Works out the live trials' next results together, and hands them over best first.

    ASHA judges a result only by those before it, so in any other order it would stop fewer trials.
    """

    def __init__(self, sweep: Sweep, mailbox: Any, rungs: int) -> None:
        self.sweep, self.mailbox, self.rungs = sweep, mailbox, rungs
        self.answered = Counter[Trial]()
        self.queue: list[tuple[Trial, float | None]] = []
        self.handed: Trial | None = None  # whose result Tune has yet to see

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune saves its callbacks, and this one holds whole corpora

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        live = [each for each in trials if not each.is_finished()]
        if self.handed in live and self.answered[self.handed] > _results_of(self.handed):
            return
        if self.handed is not None:
            self.handed = None
            return  # a turn in which Tune can fill a place that has come free
        if live and not self.queue:
            scores = self.sweep.answer([self._question(each) for each in live])
            self.queue = list(zip(live, scores, strict=True))
            self.queue.sort(key=lambda each: -math.inf if each[1] is None else each[1])
        if self.queue:
            self._hand_over(*self.queue.pop())

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.sweep.stop(self._point(trial))

    def _hand_over(self, trial: Trial, score: float | None) -> None:
        rung, reduction = self.answered[trial], self.sweep.design.settings.reduction
        result = {OBJECTIVE: score, BUDGET: reduction**rung, "done": rung == self.rungs}
        ray.get(self.mailbox.put.remote(trial.trial_id, None if score is None else result))
        self.answered[trial] += 1
        self.handed = trial

    def _question(self, trial: Trial) -> Question:
        rung = self.answered[trial]
        return Question(self._point(trial), rung if rung < self.rungs else None)

    def _point(self, trial: Trial) -> Point:
        axes = self.sweep.design.searched.axes
        if "point" in trial.config:
            return trial.config["point"]
        return {axis.name: trial.config[str(n)] for n, axis in enumerate(axes)}


def _results_of(trial: Trial) -> int:
    return trial.last_result.get("training_iteration", 0)
