"""Calls that may never return, as on a stalled disk, made so that nobody waits for good."""

import errno
import math
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

# Long, because a conversation whose journal is given up on loses its edits.
STALL_SECONDS = 10.0

T = TypeVar("T")


class TimeoutExecutor:
    def __init__(self) -> None:
        self._busy = threading.Lock()
        self._due = math.inf

    def run(self, work: Callable[[], T]) -> T:
        """One at a time, from any thread. Work that overruns goes on, and until it ends all calls fail."""
        from trio.lowlevel import start_thread_soon  # slow to import, and reports never get here

        while not self._busy.acquire(timeout=max(min(self._due - time.monotonic(), STALL_SECONDS), 0)):
            if time.monotonic() >= self._due:
                raise _stalled()
        self._due = time.monotonic() + STALL_SECONDS
        outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def deliver(outcome: object) -> None:
            self._release()
            outcomes.put(outcome)

        try:
            start_thread_soon(work, deliver)
        except RuntimeError as error:
            self._release()
            raise OSError(errno.EAGAIN, "no thread can be started") from error
        try:
            result: T = outcomes.get(timeout=STALL_SECONDS).unwrap()
        except queue.Empty:
            raise _stalled() from None
        return result

    def _release(self) -> None:
        self._due = math.inf
        self._busy.release()


def _stalled() -> TimeoutError:
    return TimeoutError(f"the disk has not answered for {STALL_SECONDS:g} s")
