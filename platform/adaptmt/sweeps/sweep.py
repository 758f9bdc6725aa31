"""Scoring trials. They share an artifact store, so what they have in common is built once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from adaptmt.errors import AdaptmtError
from adaptmt.evaluation.bootstrap import Bootstrap, Resampled, p_value
from adaptmt.evaluation.scores import BY_REFERENCE, field_of, tokenizer_for
from adaptmt.methods.shared.stage import Pause
from adaptmt.runs.outcomes import by_domain, mean_over_domains
from adaptmt.runs.run import Run
from adaptmt.storage.paths import exists
from adaptmt.sweeps import likelihood_search
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.rungs import part_way
from adaptmt.sweeps.space import Point
from adaptmt.sweeps.trials import RECORD, Record, Trial
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.scheduler import Goals, together
from adaptmt.workflow.step import in_order

Finish = Callable[[Iterable[Goals]], None]


class Question(NamedTuple):
    point: Point
    rung: int | None  # None asks for the end


class Sweep:
    """Continues from its record, if the output has one."""

    def __init__(
        self, design: Design, store: ArtifactStore, finish: Finish, on_news: Callable[[Trial], None]
    ) -> None:
        self.design, self.store, self._finish, self._on_news = design, store, finish, on_news
        self.record = design.new_record()
        if exists(path := (self.record.folder(store.output) / RECORD).fetch()):
            self.record = Record.open(path)
        first, last = ({step.name for step in plan.steps} for plan in design.corner_plans)
        self._charged = first & last  # what all trials share is charged to none
        self._trials = {self._identity(each.point): each for each in self.record.trials}
        for trial in self.record.trials:
            if trial.status == "failed":  # its cause may have been put right
                trial.status, trial.error, self.record.is_searched = "running", None, False

    def answer(self, questions: Sequence[Question]) -> list[float | None]:
        """Return each objective, or None for a trial that has failed or was stopped before it."""
        asked = [(self._trial(point), rung) for point, rung in questions]
        due = {
            x.number: (x, y) for x, y in asked if x.status == "running" and _recorded(x, y) is None
        }
        self.record.save(self.store.output)
        self._finish([self._goals(*each) for each in due.values()])
        for trial, rung in due.values():
            for pause in self._pauses(trial, rung):  # scored by now, and as large as any model
                self.store.discard(pause)
                if self.store.is_done(pause.stage):
                    self.store.drop_checkpoint(pause.stage)
        return [_recorded(trial, rung) for trial, rung in asked]

    def stop(self, point: Point) -> None:
        trial = self._trial(point)
        if trial.status == "running":
            for rung in range(len(trial.checks)):
                for pause in self._pauses(trial, rung):
                    self.store.drop_checkpoint(pause.stage)
            trial.status = "stopped"
            self._note(trial)

    def reprieves(self) -> Iterator[list[Point]]:
        """If all that outlasted them then failed, the stopped trials go on, best first."""
        for trial in [each for each in self.record.unfinished if each.status == "stopped"]:
            if self.record.ranked:
                return
            trial.status = "running"
            yield [trial.point]

    def confirmations(self) -> Iterator[list[Point]]:
        """Yield further settings of retrieval for the best trial's datastores, a few at a time."""
        design = self.design
        leader = next((each for each in self.record.ranked if each.chosen), None)
        if leader is None:
            return
        ranking = [leader.point | each for each in self._ranking(leader)]
        lambdas = [design.space.settings(each).get("knn.lambda", 0.0) for each in ranking]
        decoded = {0: leader.objective or 0.0}
        while places := likelihood_search.next_to_decode(lambdas, decoded, design.settings.decoded):
            trials = {n: self._trial(ranking[n]) for n in places}
            if points := [each.point for each in trials.values() if each.status == "running"]:
                yield points
            for place, trial in trials.items():
                decoded[place] = -math.inf if trial.objective is None else trial.objective

    def conclude(self) -> None:
        """A trial that is still running lost its actor, and the next run takes it up."""
        self.record.is_searched = all(each.status != "running" for each in self.record.trials)
        best = self.record.ranked[:2]
        if best[1:] and self.record.metric in BY_REFERENCE:
            with suppress(FileNotFoundError):  # a trial's steps may have been pruned
                self.record.p_value = p_value(*map(self._resampled, best))
        self.record.save(self.store.output)

    def _resampled(self, trial: Trial) -> Resampled:
        """Return a trial's objective on each resample of dev."""
        plan = self.design.plan(trial.point | trial.chosen).as_far_as_known(self.store)
        found = defaultdict[str, list[Resampled]](list)
        for each in (each for run in plan.runs for each in self.design.judged(run)):
            translation, references = each.score.translation, each.score.references.lines
            test = Bootstrap(references, tokenizer_for(translation.system.tgt), self.record.metric)
            found[each.domain].append(test.resampled(translation.lines(self.store)))
        return np.mean([np.mean(each, 0) for each in found.values()], 0)

    def _identity(self, point: Point) -> str:
        return repr(self.design.space.settings(point))

    def _trial(self, point: Point) -> Trial:
        if (identity := self._identity(point)) not in self._trials:
            method, settings = self.design.method(point), self.design.space.settings(point)
            self._trials[identity] = Trial(len(self.record.trials) + 1, point, method, settings)
            self.record.trials.append(self._trials[identity])
        return self._trials[identity]

    def _goals(self, trial: Trial, rung: int | None) -> Goals:
        """Score a trial. It is charged for the steps that no earlier trial has asked for."""
        store = self.store
        try:
            for needed in self._work(trial, rung):
                steps = [step for step in needed if not store.is_done(step)]
                own = [
                    x for x in in_order(steps) if not (store.is_done(x) or x.name in self._charged)
                ]
                self._charged.update(step.name for step in own)
                yield steps
                trial.seconds += sum(map(store.seconds, own))
        except AdaptmtError as error:
            trial.status, trial.error = "failed", str(error)
        self._note(trial)

    def _work(self, trial: Trial, rung: int | None) -> Goals:
        design, store, grid = self.design, self.store, self.design.retrieval_grid
        if rung is None:
            if grid and not set(grid[0]) & set(trial.point):
                trial.chosen = (yield from likelihood_search.ranked(design, trial.point, store))[0]
                trial.settings = design.space.settings(trial.point | trial.chosen)
            plan = design.plan(trial.point | trial.chosen)
            yield from together(run.rounds.unfold(store) for run in plan.runs if run.rounds)
            runs = plan.as_far_as_known(store).runs
        else:
            runs = self._part_way(trial, rung)
        judged = [each for run in runs for each in design.judged(run)]
        yield [each.score for each in judged]
        metric = self.record.metric
        scores = ((each.domain, store.summary(each.score)[field_of(metric)]) for each in judged)
        rows = [{"domain": k, metric: 100 - x if metric == "ter" else x} for k, x in scores]
        trial.scores = by_domain(rows, metric)
        orders = {run.order for run in runs if run.job.method.is_sequential}
        trial.order = list(orders.pop()) if len(orders) == 1 else []
        objective = mean_over_domains(rows, metric)
        if rung is None:
            trial.objective, trial.status = objective, "finished"
        else:
            trial.checks.append(objective)

    def _ranking(self, trial: Trial) -> list[Point]:
        ranking: list[Point] = []

        def goals() -> Goals:
            ranking.extend(
                (yield from likelihood_search.ranked(self.design, trial.point, self.store))
            )

        self._finish([goals()])
        return ranking

    def _pauses(self, trial: Trial, rung: int | None) -> set[Pause]:
        runs = [] if rung is None else self._part_way(trial, rung)
        weights = (x.score.translation.system.weights for run in runs for x in run.measurements)
        return {each for each in weights if isinstance(each, Pause)}

    def _part_way(self, trial: Trial, rung: int) -> list[Run]:
        design = self.design
        share = design.settings.reduction ** (rung - design.rungs)
        return [part_way(x, design.shared_stages, share) for x in design.training(trial.point)]

    def _note(self, trial: Trial) -> None:
        self.record.save(self.store.output)
        self._on_news(trial)


def _recorded(trial: Trial, rung: int | None) -> float | None:
    if rung is None:
        return trial.objective
    return trial.checks[rung] if rung < len(trial.checks) else None
