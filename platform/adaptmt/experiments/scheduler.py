"""Running a plan in waves: every step whose inputs are done, one lane at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence

from adaptmt.experiments.step import Lane, Part, Step
from adaptmt.experiments.store import Store

Wave = dict[Step, list[Part]]
Runner = Callable[[Lane, Wave], None]  # returns once every part's target exists

# Stages share one start of the workers, but each holds a checkpoint until its wave commits.
STAGES_A_WORKER = 2
MIN_STAGES_IN_A_WAVE = 4

log = logging.getLogger(__name__)


def execute(
    steps: Sequence[Step], store: Store, run: Runner, workers: int = 1
) -> Iterator[list[Step]]:
    """Finish `steps`, which include their inputs, and yield those that each wave commits."""
    pending = [step for step in steps if not store.is_done(step)]
    while pending:
        ready = [step for step in pending if all(map(store.is_done, step.inputs))]
        lane = next(lane for lane in Lane if any(step.lane is lane for step in ready))
        ready = [step for step in ready if step.lane is lane]
        if lane is Lane.TRAIN:
            ready = ready[: max(STAGES_A_WORKER * workers, MIN_STAGES_IN_A_WAVE)]
        wave = {step: store.begin(step) for step in ready}
        if unfinished(wave):
            run(lane, wave)
        for step, parts in wave.items():
            if too_long := store.commit(step, parts).get("too_long"):
                log.warning("%s: left out %d pairs too long for the model", step.label, too_long)
        pending = [step for step in pending if step not in wave]
        yield ready


def unfinished(wave: Wave) -> list[Part]:
    return [part for parts in wave.values() for part in parts if not part.target.exists()]
