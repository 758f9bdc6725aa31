"""What a job has left, for comparing one run with another."""

import urllib.request
from pathlib import Path
from types import SimpleNamespace

import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

from adaptmt.retrieval import shard
from adaptmt.retrieval.datastore import Datastore
from shell import results_of


def differences(ours, theirs):
    """The largest in any weight or key. Scores, translations and stored pairs must be the same."""
    rows, largest = results_of(ours), 0.0
    assert [x | {"job": ""} for x in rows] == [x | {"job": ""} for x in results_of(theirs)]
    for row in rows:
        assert (ours / row["hypotheses"]).read_bytes() == (theirs / row["hypotheses"]).read_bytes()
        files = [[], []]
        if row["datastore"]:
            stores = [Datastore.open(each / row["datastore"]) for each in (ours, theirs)]
            pairs = [list(map(shard.read_pairs, each.shards)) for each in stores]
            assert pairs[0] == pairs[1] and stores[0].mixing == stores[1].mixing
            files = [[x / shard.ENTRIES for x in each.shards] for each in stores]
        elif row["stage"]:
            files = [[each / row["model"] / "model.safetensors"] for each in (ours, theirs)]
        for a, b in zip(*(map(load_file, each) for each in files), strict=True):
            assert a.keys() == b.keys()
            gaps = [(a[name].double() - b[name]).abs().max() for name in a]
            largest = max(largest, float(torch.stack(gaps).max().nan_to_num(torch.inf)))
    return largest


def tracked(database):
    """Each run's status, params and whole metric history, by its name. None may be there twice."""
    client = MlflowClient(f"sqlite:///{database}")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert len({run.info.run_name for run in runs}) == len(runs)

    def history(run, name):
        points = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name))
        assert len(dict(points)) == len(points)
        return points

    return {
        run.info.run_name: SimpleNamespace(
            id=run.info.run_id,
            status=run.info.status,
            tags=run.data.tags,
            params=run.data.params,
            metrics={name: history(run, name) for name in run.data.metrics},
            artifacts=Path(
                urllib.request.url2pathname(run.info.artifact_uri.removeprefix("file://"))
            ),
        )
        for run in runs
    }


def logged_steps(database):
    """Each run's status, and the steps of each of its metrics."""
    return {
        name: (run.status, {key: list(dict(points)) for key, points in run.metrics.items()})
        for name, run in tracked(database).items()
    }
