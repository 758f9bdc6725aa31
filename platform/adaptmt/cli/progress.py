"""The progress of a job: redrawn on a terminal, and otherwise printed from time to time."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from rich.live import Live
from rich.text import Text

from adaptmt.cli.console import console
from adaptmt.cli.stages import describe_ending
from adaptmt.runs.results import left_out
from adaptmt.workflow.scheduler import Scheduler
from adaptmt.workflow.step import Step

PLAIN_UPDATE_SECONDS = 30

log = logging.getLogger(__name__)


class Display(AbstractContextManager):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._printed_at = scheduler, time.monotonic()
        # Left alone, rich would pull Ray's prints out of the log and onto the terminal.
        self._live = Live(
            console=console(),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def show(self, committed: Sequence[Step], progress: Mapping[str, tuple[int, str]]) -> None:
        """Print a line for each step that workers have finished, and show those under way."""
        scheduler, lines = self._scheduler, []
        heading = f"[{len(scheduler.outcomes)}/{len(scheduler.steps)}]"
        for step in committed:
            summary = scheduler.store.summary(step)
            if seconds := scheduler.store.seconds(step):
                ending = describe_ending(summary)
                console().print(f"{heading} {step.kind}: {step.label} ({seconds:.0f} s){ending}")
            for reason, count in (left_out(summary) | summary.get("bad_pairs", {})).items():
                log.warning("%s: left out %d pairs %s", step.label, count, reason)
        for name, tasks in scheduler.running.items():
            if name in progress:
                step, (done, line) = scheduler.steps[name], progress[name]
                state = line or f"{done} of {len(tasks)} tasks done"
                lines.append(f"{heading} {step.kind}: {step.label} ... {state}")
        if console().is_terminal and scheduler.running:
            self._live.start()
            self._live.update(Text("\n".join(lines)), refresh=True)
        elif lines and time.monotonic() - self._printed_at > PLAIN_UPDATE_SECONDS:
            console().print("\n".join(lines))
            self._printed_at = time.monotonic()
