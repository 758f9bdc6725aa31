"""Sending each wave of parts to the Ray library that suits it."""

import importlib
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

from adaptmt.errors import AdaptmtError
from adaptmt.experiments.job import Resources
from adaptmt.experiments.scheduler import Wave, unfinished
from adaptmt.experiments.step import Lane
from adaptmt.runtime.resources import Node, allocate


class WorkerError(AdaptmtError):
    """A failure whose details are in Ray's log."""


@dataclass(frozen=True)
class RayRunner:
    wanted: Resources
    nodes: Sequence[Node]

    @property
    def workers(self) -> int:
        """The most that a wave can have. Refuses what the cluster can never give."""
        return allocate(self.wanted, self.nodes, sys.maxsize).workers

    def __call__(self, lane: Lane, wave: Wave) -> None:
        from ray.exceptions import RayError, RayTaskError

        parts = unfinished(wave)
        allocation = allocate(self.wanted, self.nodes, sum(part.workers for part in parts))
        # Ray Train and Ray Data each take a second to import, and many jobs need only one.
        library = importlib.import_module(f"adaptmt.runtime.{lane.value}")
        try:
            library.run(parts, allocation)
        except (RayError, RuntimeError) as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, AdaptmtError):
                raise error.cause from None
            traceback.print_exception(error)
            cause = str(error).strip().splitlines()[-1]
            raise WorkerError(f"a worker failed: {cause}") from None
