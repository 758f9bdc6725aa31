import asyncio
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptmt.errors import AdaptmtError
from adaptmt.executors.executor import RayExecutor
from adaptmt.executors.queue import GATHERING_SECONDS, Demand, TaskQueue, divide
from adaptmt.executors.resources import Allocation, allocate, launchable_nodes
from adaptmt.runs.job import Resources
from shell import ROOT, call

LAPTOP, WORKSTATION = [{"CPU": 2}], [{"CPU": 16}]
GPUS = [{"CPU": 0}, *[{"CPU": 8, "GPU": 1}] * 8]


@pytest.mark.parametrize(
    ("wanted", "nodes", "expected"),
    [
        (Resources(), LAPTOP, Allocation(2, cpus=1, gpus=0)),
        (Resources(workers=1), LAPTOP, Allocation(1, cpus=2, gpus=0)),
        (Resources(), WORKSTATION, Allocation(4, cpus=4, gpus=0)),
        (Resources(workers=2), WORKSTATION, Allocation(2, cpus=8, gpus=0)),
        (Resources(workers=2), [{"CPU": 3}, {"CPU": 1}], Allocation(2, cpus=1, gpus=0)),
        (Resources(), GPUS, Allocation(8, cpus=1, gpus=1)),
        (Resources(workers=2, device="cpu"), GPUS, Allocation(2, cpus=8, gpus=0)),
    ],
)
def test_workers_follow_the_cluster(wanted, nodes, expected):
    assert allocate(wanted, nodes) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.slow
def test_a_private_cluster_has_only_the_cores_that_the_process_may_use():
    program = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from adaptmt.executors.cluster import connect
with connect() as cluster:
    print([node["CPU"] for node in cluster.running().values()])
"""
    assert "[1.0]" in call(sys.executable, "-c", program).stdout


def test_a_launched_cluster_counts_the_workers_that_it_has_yet_to_start(tmp_path):
    nodes = launchable_nodes(ROOT / "cluster.yaml")
    assert allocate(Resources(), nodes) == Allocation(8, cpus=1, gpus=1)
    (tmp_path / "empty.yaml").write_text("{}")
    assert launchable_nodes(tmp_path / "empty.yaml") == launchable_nodes(tmp_path / "none") == []


@pytest.mark.parametrize(
    ("wanted", "nodes", "message"),
    [
        (Resources(workers=3), LAPTOP, "only 2 CPUs"),
        (Resources(workers=9), GPUS, "only 8 GPUs"),
        (Resources(device="gpu"), LAPTOP, "has no GPU"),
        (Resources(), [{"CPU": 0}], "only 0 CPUs"),
    ],
)
def test_what_the_cluster_can_never_give_is_refused(wanted, nodes, message):
    with pytest.raises(AdaptmtError, match=message):
        allocate(wanted, nodes)


async def assignments(nodes, *demands, ending=()):
    """Each busy worker's step and threads, once the tasks of the steps in `ending` have ended."""
    queue, busy = TaskQueue(len(nodes), cpus=2, lends_cores=True), {}

    async def work(rank):
        await queue.join(rank, nodes[rank], {})
        while (assignment := await queue.take(rank)).step in ending:
            await queue.end(assignment.id, rank, None)
        busy[rank] = assignment.step, assignment.threads

    tasks = [asyncio.create_task(work(rank)) for rank in range(len(nodes))]
    tasks += [asyncio.create_task(queue.run(each, [[]])) for each in demands]
    await asyncio.sleep(3 * GATHERING_SECONDS)
    return sorted(busy.values())


@pytest.mark.parametrize(
    ("nodes", "demands", "ending", "expected"),
    [
        ("AA", [Demand("x", (0,))], "", [("x", 4)]),
        ("AB", [Demand("x", (0,))], "", [("x", 2)]),
        ("AA", [Demand(name, (0,)) for name in "xyz"], "", [("x", 2), ("y", 2)]),
        ("AABB", [Demand("x", (1,)), Demand("s", (0,), 2, 4)], "", [("s", 4), ("s", 4)]),
        (
            "AA",
            [Demand("s", (0,), 1, 1), Demand("t", (1,), 2, 2), Demand("x", (2,))],
            "",
            [("s", 2), ("x", 2)],
        ),
        ("AA", [Demand("x", (0,)), Demand("s", (1,), 2, 2), Demand("y", (2,))], "", [("x", 2)]),
        (
            "AA",
            [Demand("x", (0,)), Demand("s", (1,), 2, 2), Demand("y", (2,))],
            "x",
            [("s", 2)] * 2,
        ),
    ],
)
def test_the_queue_lends_spare_cores_and_holds_workers_for_a_stage(
    nodes, demands, ending, expected
):
    assert asyncio.run(assignments(nodes, *demands, ending=ending)) == expected


@given(st.lists(st.sampled_from("ABC"), min_size=1), st.integers(1, 9), st.integers(1, 9))
def test_no_worker_is_given_twice_and_cores_are_lent_only_on_their_node(nodes, share, size):
    share = min(share, len(nodes))
    group = divide(dict(enumerate(nodes)), share, size := min(size, share))
    held = [each for some in group.values() for each in some]
    assert len(group) == size and len(set(held)) == len(held) <= share
    assert all(nodes[each] == nodes[rank] for rank, some in group.items() for each in some)


@pytest.mark.parametrize(
    ("running", "is_retry", "workers", "waits_for_a_launch"),
    [(3, False, 6, True), (3, True, 3, False), (0, True, 6, True)],
)
def test_a_pool_asks_the_autoscaler_first_and_then_makes_do_but_never_without_gpus(
    running, is_retry, workers, waits_for_a_launch, monkeypatch
):
    cluster = SimpleNamespace(
        is_private=False,
        launchable=GPUS,
        running=lambda: dict(enumerate([{"CPU": 4}, *GPUS[1 : running + 1]])),
    )
    monkeypatch.setattr(RayExecutor, "_start", lambda *_, **__: None)
    allocation, patience = RayExecutor(Resources(workers=6), cluster)._allocation(is_retry)
    assert allocation == Allocation(workers, cpus=1, gpus=1)
    assert (patience > 60) == waits_for_a_launch
