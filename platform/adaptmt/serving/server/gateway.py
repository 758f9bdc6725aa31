"""The ASGI application: routes, access, errors in LibreTranslate's shape, and the schema."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import signature
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from adaptmt.errors import AdaptmtError
from adaptmt.serving.server.access import require_access
from adaptmt.serving.server.endpoints import Endpoints
from adaptmt.serving.server.limits import RefusalError
from adaptmt.serving.server.parameters import parameters_of, validated
from adaptmt.serving.server.privacy import failure_of

Endpoint = Callable[..., Awaitable[Any]]
FORMS = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
OPEN_PATHS = "/languages", "/health", "/ready", "/openapi.json"  # clients send no key to these
CLIENT_GONE = 499  # as nginx counts it


def application(endpoints: Endpoints, key: str | None) -> Starlette:
    names = "translate", "languages", "detect", "suggest", "remove", "health", "ready"
    paths: dict[str, Endpoint] = {f"/{name}": getattr(endpoints, name) for name in names}

    async def metrics() -> Response:
        """Give Prometheus its metrics."""
        return Response(generate_latest(endpoints.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def schema() -> dict[str, Any]:
        """Describe this API."""
        return _openapi(paths)

    async def answer(path: str, model: type[BaseModel] | None, request: Request) -> Response:
        began = time.monotonic()
        try:
            parameters = await parameters_of(request)
            if path not in OPEN_PATHS:
                require_access(request, parameters, key)
            work = paths[path](validated(model, parameters)) if model else paths[path]()
            reply = await (_while_connected(request, work) if path == "/translate" else work)
            response = reply if isinstance(reply, Response) else JSONResponse(reply)
        except Exception as error:
            response = _refused(request, error)
        endpoints.metrics.requests.labels(path, response.status_code).inc()
        endpoints.metrics.seconds.labels(path).observe(time.monotonic() - began)
        return response

    paths |= {"/metrics": metrics, "/openapi.json": schema}
    models = {path: _model_of(endpoint) for path, endpoint in paths.items()}
    routes = [
        Route(path, partial(answer, path, model), methods=["POST"] if model else ["GET", "POST"])
        for path, model in models.items()
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refused})


async def _while_connected(request: Request, work: Awaitable[Any]) -> Any:
    """A client that has given up frees its place in the queue."""
    working, leaving = map(asyncio.ensure_future, (work, request.receive()))
    try:
        await asyncio.wait((working, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _refused(_: Request, error: Exception) -> Response:
    match error:
        case RefusalError():
            refusal = error
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code, error.headers)
        case AdaptmtError():
            refusal = RefusalError(400, str(error))
        case ClientDisconnect():
            refusal = RefusalError(CLIENT_GONE, "the client has gone.")
        case _:
            refusal = failure_of(error)
    headers = {"Retry-After": "1"} if refusal.status in (429, 503) else None
    return JSONResponse({"error": refusal.message}, refusal.status, headers)


def _model_of(endpoint: Endpoint) -> type[BaseModel] | None:
    return next((each.annotation for each in signature(endpoint).parameters.values()), None)


def _openapi(paths: dict[str, Endpoint]) -> dict[str, Any]:
    responses = {
        "200": {"description": "Success."},
        "default": {"description": 'A JSON object whose "error" gives the cause.'},
    }
    described = {}
    for path, endpoint in paths.items():
        operation: dict[str, Any] = {"summary": endpoint.__doc__, "responses": responses}
        if model := _model_of(endpoint):
            content = {each: {"schema": model.model_json_schema()} for each in FORMS}
            operation["requestBody"] = {"required": True, "content": content}
        described[path] = {"post" if model else "get": operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "adaptmt", "version": "1"},
        "paths": described,
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"key": []}],
    }
