"""The two actors of a search. They import no torch, so that many can start at once."""

import asyncio
from collections import defaultdict
from typing import Any

import ray
from ray import tune

OBJECTIVE, BUDGET = "objective", "budget"


@ray.remote(num_cpus=0)
class Mailbox:
    """Where the driver leaves each trial's next result."""

    def __init__(self) -> None:
        self._results: dict[str, asyncio.Queue] = defaultdict(asyncio.Queue)

    async def put(self, trial: str, result: dict[str, Any] | None) -> None:
        self._results[trial].put_nowait(result)

    async def take(self, trial: str) -> dict[str, Any] | None:
        return await self._results[trial].get()


class WaitingTrial(tune.Trainable):
    """Holds no core and sees no data: its steps run with those of all the other trials."""

    def setup(self, config: dict[str, Any], mailbox: Any) -> None:
        self._mailbox = mailbox

    def reset_config(self, config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        result = ray.get(self._mailbox.take.remote(self.trial_id))
        if result is None:
            raise RuntimeError("this trial has no further score")
        return result
