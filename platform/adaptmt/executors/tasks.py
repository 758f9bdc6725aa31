"""Small parts as Ray tasks, which reuse worker processes and the models loaded in them."""

import ray

from adaptmt.executors.resources import Allocation
from adaptmt.experiments.errands import Errand


def run(errands: list[Errand], allocation: Allocation) -> None:
    waiting = sorted(errands, key=lambda errand: errand.size)
    if allocation.gpus:
        # Ray ends a process after a GPU task, so each worker gets its whole share at once.
        groups = [waiting[i :: allocation.workers] for i in range(allocation.workers)]
    else:
        groups = [[each] for each in waiting]
    task = _run_errands.options(num_cpus=allocation.cpus, num_gpus=allocation.gpus)
    running: list[ray.ObjectRef] = []
    try:
        while groups or running:
            while groups and len(running) < allocation.workers:
                running.append(task.remote(groups.pop(), allocation))
            finished, running = ray.wait(running)
            ray.get(finished)
    except ray.exceptions.RayError:
        ray.wait(running, num_returns=len(running))  # a second try must not find them writing
        raise
    except KeyboardInterrupt:
        for each in running:  # a program's own Ray goes on
            ray.cancel(each, force=True)
        raise


@ray.remote
def _run_errands(errands: list[Errand], allocation: Allocation) -> None:
    allocation.adopt()
    for errand in errands:
        errand.run()
