"""The parameters outside the prompt on which the cache depends, and what they say of a request's purpose."""

from typing import Any
from zlib import crc32

from cachefixd.prompt.rawjson import dumps


def cache_parameters(fields: dict[str, Any], betas: tuple[str, ...]) -> dict[str, int]:
    """A checksum of each one that is set."""
    values = {name: fields.get(name) for name in ("thinking", "tool_choice", "speed")}
    values |= {"effort": _inside(fields, "output_config", "effort"), "betas": sorted(betas)}
    values["output format"] = _inside(fields, "output_config", "format") or fields.get("output_format")
    return {name: crc32(dumps(value)) for name, value in values.items() if value}


def server_may_clear_results(fields: dict[str, Any]) -> bool:
    return any(not kind.startswith("clear_thinking") for kind in _server_edits(fields))


def server_may_compact(fields: dict[str, Any]) -> bool:
    return any(kind.startswith("compact") for kind in _server_edits(fields))


def _server_edits(fields: dict[str, Any]) -> list[str]:
    kinds = [str(edit.get("type")) for edit in _inside(fields, "context_management", "edits") or []]
    return [*kinds, "compaction"] if "compaction" in fields else kinds


def _inside(fields: dict[str, Any], outer: str, inner: str) -> Any:
    value = fields.get(outer)
    return value.get(inner) if isinstance(value, dict) else None
