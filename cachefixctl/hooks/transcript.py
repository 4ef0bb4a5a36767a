"""The main thread's latest call, read from the end of a transcript of any size."""

from __future__ import annotations

import os

from cachefixctl.hooks import fastjson, files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from cachefixctl.hooks.fastjson import Json

CHUNK = LONG_LINE = 64 * 1024
REACH = 256 * 1024 * 1024  # a file with no call in this much is given up well within the timeout
FIRST_CALL_REACH = 4 * 1024 * 1024
TIER_REACH_CALLS = 50  # some gateways never report a write
TTL_SECONDS = {"5m": 300, "1h": 3600}


class Call:
    def __init__(self, row: Json) -> None:
        usage = fastjson.dig(row, "message", "usage")
        # An advisor turn sums several passes at the top level; the last ordinary one is the context.
        iterations = fastjson.dig(usage, "iterations")
        listed = iterations if isinstance(iterations, list) else []
        passes = [context_of(each) for each in listed if fastjson.dig(each, "type") == "message"]
        self.context = (passes[-1] if passes else 0) or context_of(usage)
        self.model = fastjson.string(row, "message", "model")
        self.timestamp = fastjson.string(row, "timestamp")
        self.speed = fastjson.string(usage, "speed")
        self.region = fastjson.string(usage, "inference_geo")
        hour = fastjson.number(usage, "cache_creation", "ephemeral_1h_input_tokens")
        written = fastjson.number(usage, "cache_creation_input_tokens")
        self.tier = "1h" if hour and hour * 2 >= written else "5m" if written else ""


def context_of(usage: object) -> int:
    counters = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return int(sum(fastjson.number(usage, counter) for counter in counters))


def last_call(path: str) -> Call | None:
    """None before the first call, and between a compaction and the next call."""
    return next(_calls_backwards(path), None)


def cache_tier(path: str) -> str:
    """The lifetime that the latest write asked for; a call that only reads does not show one."""
    recent = zip(range(TIER_REACH_CALLS), _calls_backwards(path), strict=False)
    return next((call.tier for _, call in recent if call.tier), "5m")


def first_call(path: str) -> Call | None:
    with open(path, "rb", opener=files.open_regular) as file:
        lines = file.read(FIRST_CALL_REACH).split(b"\n")
    return next(filter(None, (_call(_row(line)) for line in lines)), None)


def _calls_backwards(path: str) -> Iterator[Call]:
    try:
        descriptor = files.open_regular(path, os.O_RDONLY)
    except FileNotFoundError:
        return
    try:
        for start, end in _spans_backwards(descriptor):
            # Megabytes of tool results or images need not be read a second time.
            if end - start > LONG_LINE and b'"message":{"role":"user"' in os.pread(descriptor, 512, start):
                continue
            row = _row(os.pread(descriptor, end - start, start))
            if row.get("subtype") == "compact_boundary" or row.get("isCompactSummary"):
                return
            if call := _call(row):
                yield call
    finally:
        os.close(descriptor)


def _spans_backwards(descriptor: int) -> Iterator[tuple[int, int]]:
    """Where each line starts and ends, last line first."""
    size = line_end = os.fstat(descriptor).st_size
    for end in range(size, max(0, size - REACH), -CHUNK):
        start = max(0, end - CHUNK)
        chunk = os.pread(descriptor, end - start, start)
        cut = len(chunk)
        while (cut := chunk.rfind(b"\n", 0, cut)) >= 0:
            yield start + cut + 1, line_end
            line_end = start + cut
        if start == 0:
            yield 0, line_end


def _row(line: bytes) -> Json:
    """Empty for a line that is broken, a subagent's, or neither a call nor a compaction."""
    if b'"usage"' not in line and b'"compact_boundary"' not in line and b'"isCompactSummary"' not in line:
        return {}
    try:
        row = fastjson.load_object(line)
    except ValueError:
        return {}
    return {} if row.get("isSidechain") else row


def _call(row: Json) -> Call | None:
    if row.get("type") != "assistant":
        return None
    call = Call(row)
    return call if call.context and call.model != "<synthetic>" else None
