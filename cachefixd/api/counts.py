"""The rules for reading the API's `usage` object as plain JSON.

Hooks import this on every run, so it loads no library. All other code uses the typed `wire_usage`.
"""

from cachefixd.api.ttl import written_ttl

# Together these are the size of a prompt.
PROMPT_FIELDS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
# The type of the entry in `iterations` for the reply of a fallback model.
FALLBACK_PASS = "fallback_message"
# The entries in which a model read the conversation itself. Advisors and compaction have other types.
CONVERSATION_PASSES = ("message", FALLBACK_PASS)


def prompt_size(usage: object) -> int:
    """The size of the context. The top-level counts add up all of a call's passes, so the last one counts."""
    return _sum(_last_pass(usage)) or _sum(usage)


def served_model(usage: object) -> str | None:
    """The fallback model that answered in place of the requested one, if any did."""
    last = _last_pass(usage)
    model = _field(last, "model")
    return model if _field(last, "type") == FALLBACK_PASS and isinstance(model, str) else None


def lifetime(usage: object) -> str | None:
    """`5m` or `1h`, or None if the call wrote nothing."""
    for_an_hour = _count(_field(usage, "cache_creation"), "ephemeral_1h_input_tokens")
    return written_ttl(_count(usage, "cache_creation_input_tokens"), for_an_hour)


def _last_pass(usage: object) -> object:
    iterations = _field(usage, "iterations")
    entries = reversed(iterations) if isinstance(iterations, list) else ()
    return next((entry for entry in entries if _field(entry, "type") in CONVERSATION_PASSES), None)


def _sum(usage: object) -> int:
    return sum(_count(usage, name) for name in PROMPT_FIELDS)


def _count(value: object, name: str) -> int:
    count = _field(value, name)
    return int(count) if isinstance(count, int | float) and 0 <= count <= 10**12 else 0


def _field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, dict) else None
