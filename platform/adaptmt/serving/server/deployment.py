"""Putting a server together, for `adaptmt serve` and for Ray Serve's own config files."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette

from adaptmt.data.formats.unit import Sides
from adaptmt.errors import AdaptmtError, require
from adaptmt.executors.resources import Allocation
from adaptmt.retrieval.datastore import Datastore
from adaptmt.retrieval.editing import require_editable
from adaptmt.serving.choosing import Choice, chosen_package
from adaptmt.serving.package import Package
from adaptmt.serving.server import gateway
from adaptmt.serving.server.access import api_key
from adaptmt.serving.server.dispatching import Call, Dispatcher
from adaptmt.serving.server.endpoints import Endpoints
from adaptmt.serving.server.replica import Replica
from adaptmt.storage.location import locate
from adaptmt.storage.node_cache import shown


class Server:
    """A package, checked as far as that needs no weights, and named as any node can find it."""

    def __init__(self, package: Package) -> None:
        for each in package.datastores:
            Datastore.open(each).check_direction(package.src, package.tgt, each)
        package.model.whole.all_files()  # downloads here, where the user sees the progress
        folders = tuple(Path(shown(each.resolve())) for each in package.datastores)
        model = replace(package.model, name=shown(package.model.name))
        self.package = replace(package, model=model, datastores=folders)
        self.why_read_only = _why_read_only(folders)

    def replica(self, allocation: Allocation) -> partial[Replica]:
        return partial(Replica, self.package, allocation.cpus, allocation.workers)

    def gateway(self, allocation: Allocation, host: str, call: Call) -> Starlette:
        dispatcher = Dispatcher(call, allocation.workers, "gpu" if allocation.gpus else "cpu")
        sides = Sides(self.package.src, self.package.tgt)
        return gateway.application(Endpoints(sides, dispatcher, self.why_read_only), api_key(host))


def application(arguments: Mapping[str, Any]) -> Any:
    """Build a Serve application from the arguments of `adaptmt.load`, and three for its size."""
    from adaptmt.executors import serve

    given, host = dict(arguments), "a Serve proxy"
    size = {"replicas": 1, "cpus": 1, "gpus": 0}
    allocation = Allocation(*(int(given.pop(name, default)) for name, default in size.items()))
    api_key(host)
    choice = Choice(*(given.pop(x, None) for x in ("method", "order", "stage", "run_seed", "job")))
    server = Server(chosen_package(**given, choice=choice))
    make_gateway = partial(server.gateway, allocation, host)
    return serve.behind_a_proxy(make_gateway, server.replica(allocation), allocation)


def _why_read_only(folders: tuple[Path, ...]) -> str | None:
    try:
        require(bool(folders), "this server has no datastore. Start it with --datastore.")
        for each in folders:
            require(
                not locate(each).is_remote,
                f"{locate(each)} cannot be edited. Serve a copy from `adaptmt datastore copy`.",
            )
            require_editable(each)
    except AdaptmtError as error:
        return str(error)
    return None
