"""The gateway's Prometheus metrics."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from adaptmt.serving.server.dispatching import QUEUES

SECONDS = 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300


class Metrics:
    def __init__(self, under_way: Mapping[str, int]) -> None:
        self.registry = CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "adaptmt", "registry": self.registry}
        self.requests = Counter("requests", "Requests.", ["path", "status"], **ours)
        self.seconds = Histogram(
            "request_seconds", "The time to answer a request.", ["path"], buckets=SECONDS, **ours
        )
        self.segments = Counter("segments", "Segments translated.", **ours)
        self.flagged = Counter("flagged_segments", "Segments with a flag.", **ours)
        queued = Gauge("queued_requests", "Requests under way.", ["queue"], **ours)
        for each in QUEUES:
            queued.labels(each).set_function(partial(under_way.__getitem__, each))
