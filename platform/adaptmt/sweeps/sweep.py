"""Scoring trials. Their steps run together in one store, so what they share is built once."""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import filterfalse
from statistics import fmean
from typing import NamedTuple

from adaptmt.errors import AdaptmtError
from adaptmt.experiments.plans.course import Course
from adaptmt.experiments.step import Step, in_order
from adaptmt.experiments.steps.training import Pause
from adaptmt.experiments.steps.translation import Score
from adaptmt.experiments.store import Store, seconds_of, summary_of
from adaptmt.storage.access import fetched
from adaptmt.storage.paths import exists
from adaptmt.sweeps import likelihood_search
from adaptmt.sweeps.design import Design
from adaptmt.sweeps.rungs import part_way
from adaptmt.sweeps.space import Point
from adaptmt.sweeps.trials import RECORD, Record, Trial

Finish = Callable[[Sequence[Step], dict[str, AdaptmtError] | None], None]  # as `execute` does
Work = Generator[list[Step]]  # yields the steps that it needs in order to go on


class Question(NamedTuple):
    point: Point
    rung: int | None  # None asks for the end


class Sweep:
    """Continues from its record, if the output has one."""

    def __init__(
        self, design: Design, store: Store, finish: Finish, on_news: Callable[[Trial], None]
    ) -> None:
        self.design, self.store, self._finish, self._on_news = design, store, finish, on_news
        self.record = design.new_record()
        if exists(path := fetched(self.record.folder(store.output) / RECORD)):
            self.record = Record.open(path)
        self._failures: dict[str, AdaptmtError] = {}
        self._trials = {self._identity(each.point): each for each in self.record.trials}
        for trial in self.record.trials:
            if trial.status == "failed":  # its cause may have been put right
                trial.status, trial.error, self.record.is_searched = "running", None, False

    def answer(self, questions: Sequence[Question]) -> list[float | None]:
        """The objective for each. None for a trial that has failed, or was stopped before that."""
        asked = [(self._trial(point), rung) for point, rung in questions]
        self._advance(
            {
                trial.number: (trial, self._work(trial, rung))
                for trial, rung in asked
                if trial.status == "running" and _recorded(trial, rung) is None
            }
        )
        return [_recorded(trial, rung) for trial, rung in asked]

    def stop(self, point: Point) -> None:
        trial = self._trial(point)
        if trial.status == "running":
            for rung in range(len(trial.checks)):
                for step in _goals_of(self.design, self._part_way(trial, rung)):
                    paused = step.translation.system.weights
                    if isinstance(paused, Pause):
                        self.store.drop_checkpoint(paused.stage)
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
        """Further screened settings for the best trial's datastores, a few at a time."""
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
        self.record.save(self.store.output)

    def _identity(self, point: Point) -> str:
        return repr(self.design.space.settings(point))

    def _trial(self, point: Point) -> Trial:
        if (identity := self._identity(point)) not in self._trials:
            method, settings = self.design.method(point), self.design.space.settings(point)
            self._trials[identity] = Trial(len(self.record.trials) + 1, point, method, settings)
            self.record.trials.append(self._trials[identity])
        return self._trials[identity]

    def _advance(self, works: dict[int, tuple[Trial, Work]]) -> None:
        """Take every trial a step further at a time, so that they fill the same waves."""
        while works:
            needs: dict[int, list[Step]] = {}
            for number, (trial, work) in works.items():
                try:
                    needs[number] = in_order(filterfalse(self.store.is_done, next(work)))
                except StopIteration:
                    self._note(trial)
                except AdaptmtError as error:
                    self._fail(trial, error)
            steps = in_order(step for each in needs.values() for step in each)
            new = {step.name for step in steps if not self.store.is_done(step)}
            self.record.save(self.store.output)
            self._finish(steps, self._failures)
            for number, needed in list(needs.items()):
                trial = works[number][0]
                own = [x for x in needed if x.name in new and self.store.is_done(x)]
                trial.seconds += sum(seconds_of(x, self.store.root) or 0 for x in own)
                new -= {step.name for step in own}
                if failed := [step.name for step in needed if step.name in self._failures]:
                    self._fail(trial, self._failures[failed[0]])
                    del needs[number]
            for step in steps:
                if isinstance(step, Pause):  # scored by now, and as large as any model
                    self.store.discard(step)
                    if self.store.is_done(step.stage):
                        self.store.drop_checkpoint(step.stage)
            works = {number: works[number] for number in needs}

    def _work(self, trial: Trial, rung: int | None) -> Work:
        design = self.design
        if rung is None:
            if design.screened_grid and not set(design.screened_grid[0]) & set(trial.point):
                trial.chosen = (
                    yield from likelihood_search.ranked(design, trial.point, self.store)
                )[0]
                trial.settings = design.space.settings(trial.point | trial.chosen)
            for plan in design.plan(trial.point | trial.chosen).unfolding(self.store):
                courses = plan.courses
                yield [*(x for each in courses for x in each.checks), *_goals_of(design, courses)]
        else:
            courses = self._part_way(trial, rung)
            yield list(_goals_of(design, courses))

        found = defaultdict(list)
        for each in (each for course in courses for each in design.judged(course)):
            found[each.domain].append(summary_of(each.score, self.store.root)[self.record.metric])
        trial.scores = {domain: fmean(values) for domain, values in found.items()}
        orders = {course.order for course in courses if course.is_sequence}
        trial.order = list(orders.pop()) if len(orders) == 1 else []
        if rung is None:
            trial.objective, trial.status = fmean(trial.scores.values()), "finished"
        else:
            trial.checks.append(fmean(trial.scores.values()))

    def _ranking(self, trial: Trial) -> list[Point]:
        work = likelihood_search.ranked(self.design, trial.point, self.store)
        while True:
            try:
                self._finish(in_order(next(work)), None)
            except StopIteration as end:
                return end.value

    def _part_way(self, trial: Trial, rung: int) -> list[Course]:
        design = self.design
        share = design.settings.reduction ** (rung - design.rungs)
        return [part_way(x, design.shared_stages, share) for x in design.training(trial.point)]

    def _fail(self, trial: Trial, error: AdaptmtError) -> None:
        trial.status, trial.error = "failed", str(error)
        self._note(trial)

    def _note(self, trial: Trial) -> None:
        self.record.save(self.store.output)
        self._on_news(trial)


def _recorded(trial: Trial, rung: int | None) -> float | None:
    if rung is None:
        return trial.objective
    return trial.checks[rung] if rung < len(trial.checks) else None


def _goals_of(design: Design, courses: Sequence[Course]) -> list[Score]:
    return [each.score for course in courses for each in design.judged(course)]
