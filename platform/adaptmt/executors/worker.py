"""What each worker of Ray Train does for as long as a job lasts: it takes one task after another.

A stage that several workers share gets a process group of its own, over gloo on CPUs and NCCL on
GPUs. Checkpoints live in the artifact store and not with Ray, so any later job can pick one up.
"""

import os
import platform
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
import torch
from torch import distributed

from adaptmt.decoding.precision import default_device, native_precisions
from adaptmt.errors import AdaptmtError
from adaptmt.executors.devices import use_device
from adaptmt.executors.queue import Assignment
from adaptmt.executors.resources import CPU_WORKERS_A_NODE
from adaptmt.workflow.task import report_progress

REPORT_SECONDS = 0.5
# oneDNN keeps a kernel for each of the last 1,024 shapes, and nearly every batch has new ones. They
# lie scattered among freed tensors and pin the heap, so training in bf16 would gain gigabytes.
FEW_KERNELS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}


def serve(queue: Any, has_gpu: bool) -> None:
    """Any error but an `AdaptmtError` ends the pool, whose state it may have spoilt."""
    os.environ.update(FEW_KERNELS | os.environ)
    use_device(has_gpu)
    if has_gpu and torch.cuda.device_count():
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    rank, node = ray.train.get_context().get_world_rank(), ray.get_runtime_context().get_node_id()
    ray.get(queue.join.remote(rank, node, _hardware()))
    while True:
        assignment: Assignment = ray.get(queue.take.remote(rank))
        torch.set_num_threads(assignment.threads)
        with _process_group(queue, assignment):
            error = _run(queue, assignment)
            ray.get(queue.end.remote(assignment.id, rank, error))


def _run(queue: Any, assignment: Assignment) -> AdaptmtError | None:
    leased, rows = ray.get(assignment.payload[0]), assignment.payload[1:]
    if rows:
        leased = replace(leased, task=replace(leased.task, rows=rows[0]))
    reported_at = 0.0

    def report(done: int, line: str) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at > REPORT_SECONDS:
            queue.report.remote(assignment.step, done, line)
            reported_at = time.monotonic()

    try:
        with report_progress.set(report):
            leased.run(is_leader=assignment.place == 0)
    except AdaptmtError as error:
        return type(error)(*error.args)  # without the traceback, which holds on to the model
    return None


def _hardware() -> dict[str, Any]:
    device, processor = default_device(), torch.cpu.get_capabilities().get("cpu_name")
    name = torch.cuda.get_device_name() if device.type == "cuda" else processor
    if device.type == "cuda":
        memory = torch.cuda.mem_get_info()[0]
    else:  # a share for the most workers, so that their number changes no result
        memory = psutil.virtual_memory().available // CPU_WORKERS_A_NODE
    return {
        "device": name,
        "system": platform.platform(),
        "precisions": native_precisions(device),
        "free_memory": memory,
    }


@contextmanager
def _process_group(queue: Any, assignment: Assignment) -> Iterator[None]:
    """Each is a world of its own, because transformers saves a model on rank 0 alone."""
    size, address = assignment.group_size, f"meeting {assignment.id}"
    if size == 1:
        yield
        return
    if assignment.place:
        store = ray.get(queue.take.remote(address))()
    else:
        store, connect = _in_a_file(size) if assignment.is_on_one_node else _over_tcp()
        for _ in range(size - 1):
            queue.put.remote(address, connect)
    backend = "nccl" if default_device().type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=assignment.place, world_size=size)
    yield
    distributed.destroy_process_group()


Meeting = tuple[distributed.Store, Callable[[], distributed.Store]]  # and how others reach it


def _in_a_file(size: int) -> Meeting:
    """Over TCP, torch would ask a name server about its peers, even about 127.0.0.1."""
    path = Path(tempfile.gettempdir(), f"adaptmt-{uuid.uuid4().hex}.group")
    connect = partial(distributed.FileStore, str(path), size)
    return connect(), connect


def _over_tcp() -> Meeting:
    host = ray.util.get_node_ip_address()
    # Left to open its own socket, torch would listen on every interface.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    hosted = distributed.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return hosted, partial(distributed.TCPStore, host, port)
