"""Appending to JSON Lines files that other tools read."""

import errno
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from cachefixd.base.locks import lock

_PAGE_BYTES = 4096


def timestamp(seconds: float, timespec: str = "milliseconds") -> str:
    """As in 2026-04-25T18:42:11.000Z."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def append_row(path: Path, row: object) -> None:
    """Append one whole line of JSON, or nothing. Other processes may be appending too."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
    try:
        with suppress(OSError):  # pipes and some network folders have no locks
            lock(descriptor)
        line = _close_last_line(descriptor) + msgspec.json.encode(row) + b"\n"
        size = os.fstat(descriptor).st_size
        if os.write(descriptor, line) < len(line):
            os.ftruncate(descriptor, size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
    finally:
        os.close(descriptor)


def _close_last_line(descriptor: int) -> bytes:
    """Deal with an unfinished last line, and return what the next one has to begin with."""
    size = os.fstat(descriptor).st_size
    end = os.pread(descriptor, _PAGE_BYTES, max(size - _PAGE_BYTES, 0)) if size else b""
    _, newline, unfinished = end.rpartition(b"\n")
    # The kernel can cut a killed process's write between two pages. Other text is left alone.
    if size % _PAGE_BYTES == 0 and newline and unfinished.startswith(b"{"):
        try:
            msgspec.json.decode(unfinished)
        except ValueError:
            os.ftruncate(descriptor, size - len(unfinished))
            return b""
    return b"\n" if unfinished else b""
