"""`adaptmt serve`. The gateway runs in this process, and the replicas on Ray Serve."""

import signal
import socket
from contextlib import ExitStack

import uvicorn

from adaptmt.cli.console import console, noise_to
from adaptmt.errors import AdaptmtError, WorkerError
from adaptmt.executors import cluster
from adaptmt.executors.resources import allocate
from adaptmt.runs.job import Resources
from adaptmt.serving.package import Package
from adaptmt.serving.server.access import api_key
from adaptmt.serving.server.deployment import Server
from adaptmt.storage.node_cache import cache

MAX_CONNECTIONS = 4096
IDLE_SECONDS = 75  # longer than the 60 s for which load balancers reuse a connection


def serve(package: Package, host: str, port: int, resources: Resources) -> None:
    api_key(host)
    with ExitStack() as stack:
        listener, server = stack.enter_context(_bound(host, port)), Server(package)
        port = listener.getsockname()[1]
        stack.enter_context(noise_to(log := cache() / "logs" / f"serve-{port}.log"))
        allocation = allocate(
            resources, [*stack.enter_context(cluster.connect()).running().values()]
        )
        from adaptmt.executors.serve import replicas  # once Ray's settings are in place

        name = f"adaptmt-{socket.gethostname()}-{port}"
        try:
            call = stack.enter_context(replicas(server.replica(allocation), allocation, name))
        except WorkerError as error:
            raise AdaptmtError(f"{error}\nThe details are in {log}.") from None
        config = uvicorn.Config(
            server.gateway(allocation, host, call),
            access_log=False,  # a query can hold text, and the key
            log_level="warning",
            lifespan="off",
            limit_concurrency=MAX_CONNECTIONS,
            timeout_keep_alive=IDLE_SECONDS,
        )
        # uvicorn finishes the requests under way, and then raises the signal again for these.
        http = uvicorn.Server(config)
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, http.handle_exit)
        listener.listen()
        count, address = allocation.workers, f"[{host}]" if ":" in host else host
        console().print(
            f"Translating {package.src} to {package.tgt} at http://{address}:{port} with {count} "
            f"{'GPU' if allocation.gpus else 'CPU'} replica{'s' * (count > 1)}. Ray's log is {log}"
        )
        http.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so a port that is open is one that answers."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        advice = "Choose another --host or --port."
        raise AdaptmtError(
            f"cannot listen on {host}, port {port}: {error.strerror}. {advice}"
        ) from None
    return listener
