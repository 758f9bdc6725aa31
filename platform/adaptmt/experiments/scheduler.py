"""Running a plan in waves: every step whose inputs are done, one lane at a time."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

from adaptmt.errors import AdaptmtError, StorageError
from adaptmt.experiments.step import Lane, Part, Step
from adaptmt.experiments.store import Store
from adaptmt.storage.access import fetched, storage_of

Wave = dict[Step, list[Part]]
Runner = Callable[[Lane, Wave], None]  # returns once every part has its receipt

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
    """Finish `steps`, each listed after its inputs, and yield those that each wave commits.

    Given `failures`, a step that fails is noted there by name, and holds up only what needs it.
    """
    most_stages, is_waiting = max(STAGES_A_WORKER * workers, MIN_STAGES_IN_A_WAVE), False
    with store.claims:
        while ready := _ready(steps, store, failures or ()):
            taken = _claimed(ready, store, most_stages)
            if not taken:
                if not is_waiting:
                    log.warning("Waiting for the steps of %s.", store.claims.others_in_words())
                time.sleep(store.storage.poll_seconds)
            is_waiting, started = not taken, time.monotonic()
            store.refresh()  # another job may have finished some of them by now
            if not taken:
                continue
            if failures is None:
                _finish(taken, store, run)
            else:
                _finish_or_note(taken, store, run, failures)
            store.claims.release([step.claim for step in taken])
            is_full = taken[0].lane is Lane.TRAIN and len(taken) >= most_stages
            if is_full and time.monotonic() - started < QUICK_WAVE_SECONDS:
                most_stages *= 2
            yield list(filter(store.is_done, taken))


def _ready(steps: Sequence[Step], store: Store, failed: Collection[str]) -> list[Step]:
    """A finished datastore is of no use while the shards that it points to are built again."""
    unusable, ready = set[str](), []
    for step in steps:
        if any(each.name in unusable for each in step.inputs):
            unusable.add(step.name)
        elif not store.is_done(step):
            unusable.add(step.name)
            if step.name not in failed:
                ready.append(step)
    return ready


def _claimed(ready: list[Step], store: Store, most_stages: int) -> list[Step]:
    """Those of the first lane that has steps which no other job is working on."""
    for lane in Lane:
        if steps := [step for step in ready if step.lane is lane]:
            most = most_stages if lane is Lane.TRAIN else None
            if taken := set(store.claims.take([step.claim for step in steps], most)):
                return [step for step in steps if step.claim in taken]
    return []


def _finish(steps: list[Step], store: Store, run: Runner) -> None:
    wave = {step: store.begin(step) for step in steps if not store.is_done(step)}
    if unfinished(wave):
        run(steps[0].lane, wave)
        store.claims.renew()
    for step, parts in wave.items():
        if too_long := store.commit(step, parts).get("too_long"):
            log.warning("%s: left out %d pairs too long for the model", step.label, too_long)


def _finish_or_note(
    steps: list[Step], store: Store, run: Runner, failures: dict[str, AdaptmtError]
) -> None:
    """A wave does not tell which step failed, so its halves are tried again. No part is redone."""
    try:
        _finish(steps, store, run)
    except StorageError:
        raise
    except AdaptmtError as error:
        if len(steps) == 1:
            failures[steps[0].name] = error
        else:
            for half in (steps[::2], steps[1::2]):
                _finish_or_note(half, store, run, failures)


def unfinished(wave: Wave) -> list[Part]:
    parts = [part for parts in wave.values() for part in parts]
    receipts = [part.receipt for part in parts]
    stored = storage_of(receipts[0]).existing(receipts) if parts else set()
    return [part for part in parts if part.receipt not in stored]


def work_left(wave: Wave) -> int:
    """In the parts' own units. It follows what workers store, so it works alike in every lane."""
    left = 0
    for part in unfinished(wave):
        left += part.size
        if part.progress:
            with suppress(FileNotFoundError, ValueError):
                left -= int(fetched(part.progress).read_text())
    return left
