"""Small parts as Ray tasks, which reuse worker processes and the models loaded in them."""

import ray

from adaptmt.experiments.step import Part
from adaptmt.runtime.resources import Allocation


def run(parts: list[Part], allocation: Allocation) -> None:
    waiting = sorted(parts, key=lambda part: part.size)
    if allocation.gpus:
        # Ray ends a process after a GPU task, so each worker gets its whole share at once.
        groups = [waiting[i :: allocation.workers] for i in range(allocation.workers)]
    else:
        groups = [[part] for part in waiting]
    task = _run_parts.options(num_cpus=allocation.cpus, num_gpus=allocation.gpus)
    running: list[ray.ObjectRef] = []
    while groups or running:
        while groups and len(running) < allocation.workers:
            running.append(task.remote(groups.pop(), allocation))
        finished, running = ray.wait(running)
        try:
            ray.get(finished)
        except ray.exceptions.RayError:
            # A second try must not find the others still writing.
            ray.wait(running, num_returns=len(running))
            raise


@ray.remote
def _run_parts(parts: list[Part], allocation: Allocation) -> None:
    allocation.adopt()
    for part in parts:
        part.run()
