"""Locks between processes. The kernel frees one when its holder ends, even by `kill -9`."""

import fcntl
import os
import time

_RETRY_SECONDS = 0.005


class Busy(TimeoutError):
    """Another process held the lock for longer than the caller would wait."""


def lock(descriptor: int, wait: float | None = None) -> None:
    """Lock an open file or folder until it is closed. `wait` is in seconds; None waits for ever."""
    if wait is None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return
    deadline = time.monotonic() + wait
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise Busy("another process holds the lock") from None
            time.sleep(_RETRY_SECONDS)


class FileLock:
    """Holds the lock of a folder, or of a file that it creates if need be, inside a `with` block."""

    def __init__(self, path: str | os.PathLike[str], wait: float | None = None) -> None:
        self._path, self._wait = path, wait

    def __enter__(self) -> None:
        flags = os.O_RDONLY if os.path.isdir(self._path) else os.O_RDWR | os.O_CREAT | os.O_NONBLOCK
        self._descriptor = os.open(self._path, flags, 0o600)
        try:
            lock(self._descriptor, self._wait)
        except BaseException:
            os.close(self._descriptor)
            raise

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
