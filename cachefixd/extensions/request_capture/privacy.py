"""Keeping credentials and account ids out of a capture."""

import re
from typing import Any

from cachefixd.prompt.caller import SESSION_HEADERS
from cachefixd.prompt.rawjson import Buffer, digest, dumps, loads, members, spliced
from cachefixd.proxy.messages import Headers

# A gateway may take its key in a header of any name, so only these are kept.
KEPT_HEADERS = (
    *SESSION_HEADERS,
    b"anthropic-beta",
    b"anthropic-version",
    b"user-agent",
    b"x-claude-code-agent-id",
    b"x-claude-code-request-class",
)
REMOVED = "[removed]"

_PROMPT_FIELDS = ("messages", "system", "tools")
_SECRET_NAME = re.compile(r"auth|token|secret|password|credential|cookie|key|url|headers", re.IGNORECASE)
# Long enough not to occur by chance, and free of what JSON would escape or use as punctuation.
_SECRET_VALUE = re.compile(rb"[\w.+/~-]{16,}=*")
_ANTHROPIC_KEY = re.compile(rb"sk-ant-[\w-]{16,}")


def kept_headers(headers: Headers) -> dict[str, str]:
    kept: dict[str, list[str]] = {}
    for name, value in headers:
        if name.lower() in KEPT_HEADERS:
            kept.setdefault(name.lower().decode(), []).append(value.decode("latin-1"))
    return {name: ",".join(values) for name, values in kept.items()}


def scrub(body: bytes, headers: Headers) -> list[Buffer]:
    """In pieces, so that a large body is not copied. Raises ValueError for one that is not a JSON object."""
    # A tool may have printed the very key that the request is sent with.
    for key, credentials in headers:
        if _SECRET_NAME.search(key.decode("latin-1")):
            for secret in _SECRET_VALUE.findall(credentials):
                body = body.replace(secret, REMOVED.encode())
    body, splices = _ANTHROPIC_KEY.sub(REMOVED.encode(), body), []
    for name, (start, end) in members(body).items():
        if name not in _PROMPT_FIELDS:
            value = loads(body[start:end])
            clean = _digests(value) if name == "metadata" else _without_secrets(name, value)
            if clean != value:
                splices.append((start, end, dumps(clean)))
    return spliced(body, splices)


def _digests(metadata: Any) -> Any:
    """A digest of each value, which is enough to see that it changed."""
    if isinstance(metadata, dict):
        return {key: _digests(value) for key, value in metadata.items()}
    return metadata and f"digest:{digest(dumps(metadata))[:6].hex()}"


def _without_secrets(name: str, value: Any) -> Any:
    """Remove what is named like a secret, such as the URL and token of an entry in `mcp_servers`."""
    if name == "schema":  # its keys are the user's property names
        return value
    if _SECRET_NAME.search(name) and isinstance(value, str | dict | list):
        return REMOVED
    if isinstance(value, dict):
        return {key: _without_secrets(key, inner) for key, inner in value.items()}
    return [_without_secrets(name, inner) for inner in value] if isinstance(value, list) else value
