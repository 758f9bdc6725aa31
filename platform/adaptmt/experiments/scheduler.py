"""Running a plan in waves: every step whose inputs are done, one lane at a time."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

from adaptmt.errors import AdaptmtError
from adaptmt.experiments.step import Lane, Part, Step
from adaptmt.experiments.store import Store

Wave = dict[Step, list[Part]]
Runner = Callable[[Lane, Wave], None]  # returns once every part's target exists

# Stages share one start of the workers, but each holds a checkpoint until its wave commits.
STAGES_A_WORKER = 2
MIN_STAGES_IN_A_WAVE = 4
QUICK_WAVE_SECONDS = 120  # after such a wave the start is the larger cost, so the next is doubled

log = logging.getLogger(__name__)


def execute(
    steps: Sequence[Step],
    store: Store,
    run: Runner,
    workers: int = 1,
    failures: dict[str, AdaptmtError] | None = None,
) -> Iterator[list[Step]]:
    """Finish `steps`, which include their inputs, and yield those that each wave commits.

    Given `failures`, a step that fails is noted there by name, and holds up only what needs it.
    """
    pending, most_stages = list(steps), max(STAGES_A_WORKER * workers, MIN_STAGES_IN_A_WAVE)
    while True:
        pending = [x for x in pending if not store.is_done(x) and x.name not in (failures or ())]
        ready = [step for step in pending if all(map(store.is_done, step.inputs))]
        if not ready:
            return
        lane = next(lane for lane in Lane if any(step.lane is lane for step in ready))
        ready = [step for step in ready if step.lane is lane]
        if lane is Lane.TRAIN:
            ready = ready[:most_stages]
        started = time.monotonic()
        if failures is None:
            _finish(ready, store, run)
        else:
            _finish_or_note(ready, store, run, failures)
        is_full = lane is Lane.TRAIN and len(ready) == most_stages
        if is_full and time.monotonic() - started < QUICK_WAVE_SECONDS:
            most_stages *= 2
        yield list(filter(store.is_done, ready))


def _finish(steps: list[Step], store: Store, run: Runner) -> None:
    wave = {step: store.begin(step) for step in steps}
    if unfinished(wave):
        run(steps[0].lane, wave)
    for step, parts in wave.items():
        if too_long := store.commit(step, parts).get("too_long"):
            log.warning("%s: left out %d pairs too long for the model", step.label, too_long)


def _finish_or_note(
    steps: list[Step], store: Store, run: Runner, failures: dict[str, AdaptmtError]
) -> None:
    """A wave does not tell which step failed, so its halves are tried again. No part is redone."""
    try:
        _finish([step for step in steps if not store.is_done(step)], store, run)
    except AdaptmtError as error:
        if len(steps) == 1:
            failures[steps[0].name] = error
        else:
            for half in (steps[::2], steps[1::2]):
                _finish_or_note(half, store, run, failures)


def unfinished(wave: Wave) -> list[Part]:
    return [part for parts in wave.values() for part in parts if not part.target.exists()]
