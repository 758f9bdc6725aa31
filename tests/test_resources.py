from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptmt.errors import AdaptmtError
from adaptmt.executors.resources import Allocation, allocate, launchable_nodes
from adaptmt.executors.runner import RayRunner
from adaptmt.executors.teams import teams_for
from adaptmt.experiments.job import Resources
from adaptmt.experiments.step import Part
from adaptmt.experiments.store import Store
from shell import ROOT

LAPTOP, WORKSTATION = [{"CPU": 2}], [{"CPU": 16}]
GPUS = [{"CPU": 0}, *[{"CPU": 8, "GPU": 1}] * 8]


@pytest.mark.parametrize(
    ("wanted", "nodes", "most", "expected"),
    [
        (Resources(), LAPTOP, 100, Allocation(2, cpus=1, gpus=0)),
        (Resources(workers=1), LAPTOP, 100, Allocation(1, cpus=2, gpus=0)),
        (Resources(), WORKSTATION, 100, Allocation(4, cpus=4, gpus=0)),
        (Resources(), WORKSTATION, 2, Allocation(2, cpus=8, gpus=0)),
        (Resources(), [{"CPU": 3}, {"CPU": 1}], 2, Allocation(2, cpus=1, gpus=0)),
        (Resources(), GPUS, 100, Allocation(8, cpus=1, gpus=1)),
        (Resources(), GPUS, 2, Allocation(2, cpus=1, gpus=1)),
        (Resources(device="cpu"), GPUS, 2, Allocation(2, cpus=8, gpus=0)),
    ],
)
def test_workers_follow_the_cluster(wanted, nodes, most, expected):
    assert allocate(wanted, nodes, most) == expected


def test_a_launched_cluster_counts_the_workers_that_it_has_yet_to_start(tmp_path):
    nodes = launchable_nodes(ROOT / "cluster.yaml")
    assert allocate(Resources(), nodes, 100) == Allocation(8, cpus=1, gpus=1)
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
        allocate(wanted, nodes, 1)


@pytest.mark.parametrize(
    ("steps", "workers", "expected"),
    [
        ([10], 8, [(8, [10])]),
        ([10, 30], 8, [(6, [30]), (2, [10])]),
        ([10, 30, 10, 10], 2, [(1, [30]), (1, [10, 10, 10])]),
    ],
)
def test_stages_share_the_workers_by_their_length(steps, workers, expected):
    teams = teams_for([Part(None, None, each, workers=16) for each in steps], workers)
    assert [(len(team.ranks), [part.size for part in team.parts]) for team in teams] == expected


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(1, 4)), min_size=1), st.integers(1, 20))
def test_every_worker_and_stage_is_in_one_team_that_has_batches_for_all(sizes, workers):
    parts = [Part(number, None, *each) for number, each in enumerate(sizes)]
    workers = min(workers, sum(part.workers for part in parts))
    teams = teams_for(parts, workers)
    assert [rank for team in teams for rank in team.ranks] == list(range(workers))
    assert sorted(part.target for team in teams for part in team.parts) == list(range(len(parts)))
    assert all(len(team.ranks) <= part.workers for team in teams for part in team.parts)


@pytest.mark.parametrize(
    ("running", "is_retry", "workers", "waits_for_a_launch"),
    [(3, False, 6, True), (3, True, 3, False), (0, True, 6, True)],
)
def test_a_wave_asks_the_autoscaler_first_and_then_makes_do_but_never_without_gpus(
    running, is_retry, workers, waits_for_a_launch, tmp_path
):
    cluster = SimpleNamespace(
        is_private=False,
        launchable=GPUS,
        running=lambda: dict(enumerate([{"CPU": 4}, *GPUS[1 : running + 1]])),
        require_sight_of=lambda badge: None,
    )
    runner = RayRunner(Resources(workers=6), cluster, Store(tmp_path))
    allocation = runner._allocation([Part(tmp_path, print, workers=16)], is_retry)
    assert allocation == Allocation(workers, cpus=1, gpus=1)
    assert (allocation.patience > 60) == waits_for_a_launch
