"""Replicas on Ray Serve, and calls that outlive the death of one."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.exceptions import RayActorError
from ray.serve._private import replica
from ray.serve.exceptions import RayServeException

from adaptmt.errors import WorkerError
from adaptmt.executors.cluster import raise_our_error_in
from adaptmt.executors.devices import use_device
from adaptmt.executors.resources import Allocation

Call = Callable[..., Awaitable[Any]]

ATTEMPTS = 4  # a request that kills its replica must not go on to kill them for ever
UNLIMITED = 100_000  # the gateway limits the queues
QUIET = {"enable_access_log": False, "log_level": "WARNING"}


class _Replica:
    def __init__(self, make: Callable[[], Any], has_gpu: bool) -> None:
        _listen_on_the_nodes_address()
        use_device(has_gpu)
        self._replica = make()

    async def __call__(self, method: str, *arguments: Any) -> Any:
        return await getattr(self._replica, method)(*arguments)


@contextmanager
def replicas(make: Callable[[], Any], allocation: Allocation, name: str) -> Iterator[Call]:
    """Start replicas with no HTTP proxy, and yield a way to call a method of any of them."""
    serve.start(proxy_location="Disabled", logging_config=QUIET)
    try:
        try:
            handle = serve.run(_bound(make, allocation), name=name, route_prefix=None)
        except RuntimeError as error:
            raise_our_error_in(error)
            raise WorkerError(f"a replica failed: {str(error).strip().splitlines()[-1]}") from error
        yield partial(_call, handle)
    finally:
        if ray.is_initialized():
            serve.delete(name, _blocking=False)


def behind_a_proxy(
    make_gateway: Callable[[Call], Any], make: Callable[[], Any], allocation: Allocation
) -> Any:
    """Return an application whose gateway is a deployment too."""

    @serve.deployment(
        name="gateway",
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=UNLIMITED,
        graceful_shutdown_timeout_s=600,
        logging_config=QUIET,
    )
    @serve.ingress()
    class Gateway:
        def __init__(self, handle: Any) -> None:
            self._handle = handle

        def __serve_build_asgi_app__(self) -> Any:
            return make_gateway(partial(_call, self._handle))

    return Gateway.bind(_bound(make, allocation))  # type: ignore[attr-defined]


def _bound(make: Callable[[], Any], allocation: Allocation) -> Any:
    deployment = serve.deployment(
        _Replica,
        name="translator",
        num_replicas=allocation.workers,
        ray_actor_options={"num_cpus": allocation.cpus, "num_gpus": allocation.gpus},
        max_ongoing_requests=UNLIMITED,
        max_constructor_retry_count=allocation.workers,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=600,
        logging_config=QUIET,
    )
    return deployment.bind(make, bool(allocation.gpus))


def _listen_on_the_nodes_address() -> None:
    """Serve would open a replica's gRPC port on every interface, even in a loopback cluster."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(server, address)


async def _call(handle: Any, method: str, *arguments: Any) -> Any:
    """While no replica lives, Serve holds the call until one has been started again."""
    for attempt in range(ATTEMPTS):
        try:
            return await handle.remote(method, *arguments)
        except RayActorError, RayServeException:
            await asyncio.sleep(0.1 * 4**attempt)
    raise WorkerError(f"a replica died {ATTEMPTS} times during this request.")
