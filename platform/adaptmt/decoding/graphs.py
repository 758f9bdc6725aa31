"""CUDA graphs, which launch all of a step's kernels in one call."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

_capturing = threading.Lock()  # torch allows one capture at a time
# For each device, a thread keeps a stream, and its latest graph, whose memory the next one reuses.
_by_thread = threading.local()


class Graphed:
    """Runs a function at the first call, and replays its kernels at every later one.

    The function's inputs must stay at their addresses, and each call overwrites the last result.
    A thread may use only the latest of these objects that it has called.
    """

    def __init__(self) -> None:
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, function: Callable[[], Tensor]) -> Tensor:
        if self._graph is None:
            with _capturing:
                return self._run_and_capture(function)
        self._graph.replay()
        return self._result

    def _run_and_capture(self, function: Callable[[], Tensor]) -> Tensor:
        """`torch.cuda.graph` would also empty the allocator's cache, for every batch."""
        current, graph, kept = torch.cuda.current_stream(), torch.cuda.CUDAGraph(), vars(_by_thread)
        stream, latest = kept.get(str(current.device)) or (torch.cuda.Stream(), None)
        stream.wait_stream(current)
        with torch.cuda.stream(stream):
            try:
                first = function()  # cuBLAS cannot set up a stream that is being captured
            finally:
                current.wait_stream(stream)
            with torch.inference_mode(False):  # it makes tensors that other graphs write to
                graph.capture_begin(latest and latest.pool(), capture_error_mode="thread_local")
            try:
                self._result = function()
            finally:
                graph.capture_end()
        self._graph, kept[str(current.device)] = graph, (stream, graph)
        return first
