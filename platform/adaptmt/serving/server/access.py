"""Who may use the server."""

import hmac
import ipaddress
import os
from typing import Any

from starlette.requests import Request

from adaptmt.errors import require
from adaptmt.serving.server.limits import refuse_unless

KEY_VARIABLE = "ADAPTMT_API_KEY"


def api_key(host: str) -> str | None:
    """The key is no option of the command, since other users can read a command line."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    require(
        bool(key) or is_loopback(host),
        f"other machines can reach {host or 'every address'}, so the server needs an API key. "
        f"Set {KEY_VARIABLE}.",
    )
    return key or None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def require_access(request: Request, parameters: dict[str, Any], key: str | None) -> None:
    """Without a key, any program on this machine has access, but no page in a browser has."""
    headers = request.headers
    if key:
        bearer = headers.get("authorization", "").partition(" ")[2]
        offered = (str(each).encode() for each in (parameters.get("api_key") or "", bearer))
        is_right = any(hmac.compare_digest(each, key.encode()) for each in offered)
        return refuse_unless(is_right, 403, "the API key is missing or wrong.")
    # A page names its origin in a POST. One whose name was rebound to us names itself as the host.
    name, _, port = (host := headers.get("host", "localhost")).rpartition(":")
    is_local = is_loopback((name if port.isdigit() else host).strip("[]").lower())
    return refuse_unless(
        is_local and "origin" not in headers,
        403,
        f"a web page or a proxy needs an API key. Start the server with {KEY_VARIABLE} set.",
    )
