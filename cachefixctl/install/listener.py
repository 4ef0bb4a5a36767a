"""Finding out what answers at an address on this machine."""

import http.client
import json
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from cachefixctl.claude_code.routing import loopback_port

_TIMEOUT_SECONDS = 3
_MAX_BYTES = 65536
_NODE_FIELDS = {"forward_proxy", "failed_extensions"}
_NODE_PORT = 9801


class Listener(NamedTuple):
    kind: Literal["nobody", "cachefixd", "node-proxy", "stranger"]
    health: dict[str, Any]


def identify(url: str) -> Listener:
    connection = http.client.HTTPConnection(urlsplit(url).netloc.rpartition("@")[2], timeout=_TIMEOUT_SECONDS)
    try:
        connection.connect()
    except OSError:
        return Listener("nobody", {})
    try:
        connection.request("GET", "/health")
        health = json.loads(connection.getresponse().read(_MAX_BYTES))
    except (OSError, ValueError, http.client.HTTPException):
        return Listener("stranger", {})
    finally:
        connection.close()
    if not isinstance(health, dict):
        return Listener("stranger", {})
    if health.get("service") == "cachefixd":
        return Listener("cachefixd", health)
    # Its early releases said no more than that they were well.
    if _NODE_FIELDS & health.keys() or (loopback_port(url) == _NODE_PORT and health == {"status": "ok"}):
        return Listener("node-proxy", health)
    return Listener("stranger", health)
