"""A request's parameters, which LibreTranslate takes as JSON, as a form or in the query."""

from typing import Any, Literal
from urllib.parse import parse_qsl

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json
from starlette.datastructures import MultiDict
from starlette.requests import Request
from starlette.types import Message

from adaptmt.serving.server.limits import MAX_BODY_BYTES, MAX_SEGMENTS, RefusalError, refuse_unless

Texts = str | list[str]


class Detection(BaseModel):
    q: str


class Translation(BaseModel):
    q: Texts = Field(description="A text, or a list of texts.")
    source: str = Field(description="A language code, or auto.")
    target: str
    format: Literal["text", "html", "", None] = "text"
    alternatives: int | None = Field(0, description="None are offered.")
    review: bool = Field(False, description="Adds flags and match to the reply.")


class Suggestion(BaseModel):
    q: Texts = Field(description="A source segment, or a list of them.")
    s: Texts = Field(description="The approved translation of each.")
    source: str
    target: str


class Removal(BaseModel):
    q: str | None = Field(None, description="The pairs with this source segment.")
    s: str | None = Field(None, description="The pairs with this translation.")
    source: str
    target: str


async def parameters_of(request: Request) -> dict[str, Any]:
    body, kind = await _body_of(request), request.headers.get("content-type", "").lower()
    try:
        given = _fields(request.scope["query_string"])
        if "json" in kind.partition(";")[0]:
            found = from_json(body.removeprefix("\ufeff".encode()))
            refuse_unless(isinstance(found, dict), 400, "the body is not a JSON object.")
            return _by_name(given) | found
        if kind.startswith("multipart/"):

            async def again() -> Message:
                return {"type": "http.request", "body": body}

            form = Request(request.scope, again).form(max_files=0, max_part_size=MAX_BODY_BYTES)
            return _by_name(given) | _by_name(MultiDict(await form))
        return _by_name(given) | _by_name(_fields(body))
    except UnicodeError:
        raise RefusalError(400, "the request is not in UTF-8.") from None
    except ValueError as error:
        raise RefusalError(400, f"the body cannot be read: {error}.") from None


def validated[Model: BaseModel](model: type[Model], parameters: dict[str, Any]) -> Model:
    try:
        return model.model_validate(parameters)
    except ValidationError as errors:
        first = errors.errors()[0]
        raise RefusalError(400, f"parameter {first['loc'][0]}: {first['msg']}.") from None


def listed(texts: Texts) -> list[str]:
    refuse_unless(
        isinstance(texts, str) or len(texts) <= MAX_SEGMENTS,
        413,
        f"a request takes at most {MAX_SEGMENTS:,} texts.",
    )
    return [texts] if isinstance(texts, str) else texts


async def _body_of(request: Request) -> bytes:
    body = bytearray()
    async for block in request.stream():
        body += block
        message = f"the body is larger than the limit of {MAX_BODY_BYTES >> 20} MiB."
        refuse_unless(len(body) <= MAX_BODY_BYTES, 413, message)
    return bytes(body)


def _fields(encoded: bytes) -> MultiDict:
    """Starlette's own parser would misread UTF-8 that is not escaped, as `curl -d` sends it."""
    return MultiDict(parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict"))


def _by_name(fields: MultiDict) -> dict[str, Any]:
    """A field that is repeated becomes a list."""
    return {
        name: values if len(values := fields.getlist(name)) > 1 else values[0]
        for name in fields.keys() & {"api_key", *Translation.model_fields, "s"}
    }
