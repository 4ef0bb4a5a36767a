"""JSON and dates straight from CPython's C modules, whose Python fronts take longer to import than we run."""

from __future__ import annotations

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]


class _Grammar:
    strict = True
    array_hook = object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


def load_object(data: bytes) -> Json:
    """Raises ValueError for anything but a JSON object."""
    text = data.decode(errors="replace").removeprefix("\ufeff").strip()
    try:
        value, end = _json.make_scanner(_Grammar)(text, 0)  # type: ignore[arg-type]
    except (StopIteration, SystemError, ValueError, RecursionError):
        # SystemError is how Python 3.11 reports bad syntax while `json` is not imported.
        raise ValueError("not valid JSON") from None
    if end != len(text) or not isinstance(value, dict):
        raise ValueError("not one JSON object")
    return value


def dump(value: Json) -> bytes:
    quote = _json.encode_basestring_ascii
    encode = _json.make_encoder(None, str, quote, None, ":", ",", False, False, True)
    return "".join(encode(value, 0)).encode()


def dig(value: object, *keys: str) -> Any:
    """What lies at a path of keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def number(value: object, *keys: str) -> float:
    """The number at a path of keys; 0 for anything that could not be a count, a price or a time."""
    found = dig(value, *keys)
    return found if type(found) in (int, float) and 0 <= found < 1e15 else 0


def string(value: object, *keys: str) -> str:
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""


def epoch(timestamp: str) -> float:
    """0 for anything but an ISO 8601 time."""
    from _datetime import datetime  # type: ignore[import-not-found]

    try:
        return float(datetime.fromisoformat(timestamp).timestamp())
    except (ValueError, OverflowError):
        return 0
