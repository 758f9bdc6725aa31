"""Starting each step as soon as its inputs are done, and committing it as soon as its tasks are."""

import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

from adaptmt.errors import AdaptmtError, StorageError
from adaptmt.workflow.artifacts import ArtifactStore
from adaptmt.workflow.step import Step, in_order
from adaptmt.workflow.task import LeasedTask

# Yields the steps that it needs next. It is resumed once they are done, or with the error of one.
Goals = Generator[Sequence[Step], None, Any]
Priority = tuple[int, bool, int]  # the lowest goes first

STEPS_A_WORKER = 3  # are leased at a time, so that workers never wait for the driver

log = logging.getLogger(__name__)


class Submission(NamedTuple):
    name: str  # of the step
    tasks: list[LeasedTask]
    priority: Priority
    rivals: int  # the training steps, with this one, that divide the workers. 0 for other steps


class Executor(Protocol):
    @property
    def workers(self) -> int: ...

    def submit(self, submissions: Sequence[Submission]) -> None: ...

    def wait(self, seconds: float) -> Mapping[str, AdaptmtError | None]:
        """Return the steps whose tasks have ended since the last call, each with its error."""

    def stand_down(self) -> None:
        """Give up any workers that another job may be waiting for, until the next submission."""


def together(goals: Iterable[Goals]) -> Goals:
    """Ask for the next steps of all the goals at once, so that one error ends them all."""
    for lists in zip_longest(*goals, fillvalue=()):
        yield [step for each in lists for step in each]


class Scheduler:
    """The executor is asked for only once there is work.

    Training steps that are equally deep in the graph divide the workers evenly. Those named in
    `counted` take part in that although they are done, so a resumed job divides as it did before.
    """

    def __init__(
        self, store: ArtifactStore, executor: Callable[[], Executor], counted: Collection[str] = ()
    ) -> None:
        self.store, self._executor, self._counted = store, executor, counted
        self.steps: dict[str, Step] = {}  # all that have been asked for so far
        self.outcomes: dict[str, AdaptmtError | None] = {}  # of those that have ended
        self.running: dict[str, list[LeasedTask]] = {}
        self._priorities: dict[str, Priority] = {}
        self._training_at_depth = Counter[int]()
        self._missing: dict[Step | Goals, set[str]] = {}
        self._waiting_for = defaultdict[str, list[Step | Goals]](list)
        self._unblocked = deque[tuple[Step | Goals, AdaptmtError | None]]()
        self._ready: list[tuple[Priority, str]] = []  # a heap

    def run(self, goals: Iterable[Goals]) -> Iterator[list[Step]]:
        """Yield the steps that have just been committed, and an empty list before and between."""
        self._unblocked += ((each, None) for each in goals)
        self._propagate()
        has_waited = False
        with self.store.leases:
            yield []
            while self._ready or self.running:
                ended = self._start_steps()
                if self.running and not ended:
                    ended |= self._executor().wait(self.store.root.poll_seconds)
                elif not (ended or self._unblocked):
                    if not has_waited:
                        others = self.store.leases.others_in_words()
                        log.warning("Waiting for the steps of %s.", others)
                    has_waited = True
                    self._executor().stand_down()
                    time.sleep(self.store.root.poll_seconds)
                committed = self._commit(ended)
                self._propagate()
                yield committed

    def unfinished(self) -> Iterator[Step]:
        return (step for name, step in self.steps.items() if name not in self.outcomes)

    def _start_steps(self) -> dict[str, AdaptmtError | None]:
        """Lease and submit the most urgent steps. Return those that need no worker."""
        executor, store, passed = self._executor(), self.store, []
        submissions, ended = [], dict[str, AdaptmtError | None]()
        while self._ready and (room := STEPS_A_WORKER * executor.workers - len(self.running)) > 0:
            wanted = [heappop(self._ready) for _ in range(min(room, len(self._ready)))]
            free = set(store.leases.take([self.steps[name].lease for _, name in wanted]))
            free -= {self.steps[name].lease for name in self.running}
            for priority, name in wanted:
                if (step := self.steps[name]).lease not in free:
                    passed.append((priority, name))
                elif store.is_done(step, look_again=True):  # by another job
                    store.leases.release([step.lease])
                    self._settle(name, None)
                else:
                    free.remove(step.lease)
                    self.running[name] = tasks = store.begin(step)
                    rivals = max(self._training_at_depth[priority[0]], 1) * step.trains
                    submissions += [Submission(name, tasks, priority, rivals)] if tasks else []
                    ended |= {} if tasks else {name: None}
        for each in passed:
            heappush(self._ready, each)
        if submissions:
            executor.submit(submissions)
        return ended

    def _commit(self, ended: Mapping[str, AdaptmtError | None]) -> list[Step]:
        if ended:
            self.store.leases.renew()  # a lost lease would be the real cause of an error
        for name, error in ended.items():
            if isinstance(error, StorageError):
                raise error
            if not error:
                self.store.commit(self.steps[name], self.running[name])
            del self.running[name]
            self._settle(name, error)
        if ended:
            self.store.leases.release([self.steps[name].lease for name in ended])
        return [self.steps[name] for name, error in ended.items() if not error]

    def _propagate(self) -> None:
        while self._unblocked:
            waiter, error = self._unblocked.popleft()
            if not isinstance(waiter, Step):
                self._resume(waiter, error)
            elif error or self.store.is_done(waiter):
                self._settle(waiter.name, error)
            else:
                heappush(self._ready, (self._priorities[waiter.name], waiter.name))

    def _resume(self, goals: Goals, error: AdaptmtError | None) -> None:
        try:
            needed = goals.throw(error) if error else next(goals)
        except StopIteration:
            return
        self._add([step for step in in_order(needed) if step.name not in self.steps])
        self._block(goals, needed)

    def _add(self, steps: list[Step]) -> None:
        """Earlier stages go first, and before their scoring goes what the next stages need."""
        store, leads_to_training = self.store, set[str]()
        for step in reversed(steps):
            if step.trains or step.name in leads_to_training:
                leads_to_training.update(each.name for each in (step, *step.inputs))
            for each in () if store.is_done(step) else step.inputs:
                for read in (each, *each.points_into):
                    store.verify(read)
        for step in steps:
            depth = max((self._priorities[x.name][0] + x.trains for x in step.inputs), default=0)
            self._priorities[step.name] = depth, step.name not in leads_to_training, len(self.steps)
            self.steps[step.name] = step
            if step.trains and (step.name in self._counted or not store.is_done(step)):
                self._training_at_depth[depth] += 1
            self._block(step, step.inputs)

    def _block(self, waiter: Step | Goals, needed: Sequence[Step]) -> None:
        error = next(filter(None, (self.outcomes.get(each.name) for each in needed)), None)
        missing = {each.name for each in needed if each.name not in self.outcomes}
        if error or not missing:
            self._unblocked.append((waiter, error))
            return
        self._missing[waiter] = missing
        for name in missing:
            self._waiting_for[name].append(waiter)

    def _settle(self, name: str, error: AdaptmtError | None) -> None:
        self.outcomes[name] = error
        for waiter in self._waiting_for.pop(name, ()):
            if name in (missing := self._missing.get(waiter, set())):
                missing.remove(name)
                if error or not missing:
                    del self._missing[waiter]
                    self._unblocked.append((waiter, error))
