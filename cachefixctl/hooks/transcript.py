"""The main thread's latest call, read from the end of a transcript of any size."""

import os

from cachefixctl.hooks import fastjson, files
from cachefixctl.hooks.fastjson import Json
from cachefixd.api import counts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

CHUNK = LONG_LINE = 64 * 1024
MAX_SEARCH_BYTES = 256 * 1024 * 1024  # so that a file without calls is given up well within the timeout
FIRST_CALL_SEARCH_BYTES = 4 * 1024 * 1024
TTL_SEARCH_CALLS = 50  # some gateways never report a write


class Call:
    def __init__(self, row: Json) -> None:
        usage = fastjson.dig(row, "message", "usage")
        self.context = counts.prompt_size(usage)
        self.ttl = counts.lifetime(usage)
        self.model = counts.served_model(usage) or fastjson.string(row, "message", "model")
        self.timestamp = fastjson.string(row, "timestamp")
        self.speed = fastjson.string(usage, "speed")
        self.region = fastjson.string(usage, "inference_geo")
        version = fastjson.string(row, "version").partition("-")[0]
        self.client_version = tuple(int(part) for part in version.split(".") if part.isdecimal())


def locate(path: str) -> str:
    """The real path of the transcript that the client says is at `path`.

    In a git worktree the client can name the worktree's folder under `projects`, while it goes on writing in
    that of the folder where the session began. The file's name is the session's id, so it is found by that.
    """
    folder, name = os.path.split(path)
    projects = os.path.dirname(folder)
    if os.path.basename(projects) != "projects" or os.path.exists(path):
        return path
    try:
        candidates = (f"{projects}/{project}/{name}" for project in os.listdir(projects))
        return max(filter(os.path.isfile, candidates), key=os.path.getmtime, default=path)
    except OSError:
        return path


def last_call(path: str) -> Call | None:
    """None before the first call, and between a compaction and the next call."""
    return next(_calls_backwards(path), None)


def latest_ttl(path: str) -> str:
    """The lifetime that the latest write asked for; a call that only reads does not show one."""
    recent = zip(range(TTL_SEARCH_CALLS), _calls_backwards(path), strict=False)
    return next((call.ttl for _, call in recent if call.ttl), "5m")


def first_call(path: str) -> Call | None:
    left = FIRST_CALL_SEARCH_BYTES
    with open(path, "rb", opener=files.open_regular) as file:
        while line := file.readline(left):
            if call := _call(_row(line)):
                return call
            left -= len(line)
    return None


def _calls_backwards(path: str) -> "Iterator[Call]":
    try:
        descriptor = files.open_regular(path, os.O_RDONLY)
    except FileNotFoundError:
        return
    try:
        for start, end in _spans_backwards(descriptor):
            # A long line from the user holds tool results or images, never a call, so it is not parsed.
            if end - start > LONG_LINE and b'"message":{"role":"user"' in os.pread(descriptor, 512, start):
                continue
            row = _row(os.pread(descriptor, end - start, start))
            if row.get("subtype") == "compact_boundary" or row.get("isCompactSummary"):
                return
            if call := _call(row):
                yield call
    finally:
        os.close(descriptor)


def _spans_backwards(descriptor: int) -> "Iterator[tuple[int, int]]":
    """Where each line starts and ends, last line first."""
    size = line_end = os.fstat(descriptor).st_size
    for end in range(size, max(0, size - MAX_SEARCH_BYTES), -CHUNK):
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
