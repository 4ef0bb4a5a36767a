"""Blocking work that no request waits for, done in order and off the event loop."""

import logging
import threading
from collections import deque
from collections.abc import Callable

import trio

# What may wait for a slow or stalled disk.
BACKLOG = 1000
BACKLOG_BYTES = 8 << 20
FLUSH_SECONDS = 5

_log = logging.getLogger("cachefixd")


class BackgroundQueue:
    def __init__(self) -> None:
        self._waiting: deque[tuple[Callable[[], object], int]] = deque()
        self._arrived = trio.Event()
        self._working = threading.Lock()
        # Each has one writer: the event loop, and the worker.
        self._bytes_added = self._bytes_done = 0

    def add(self, task: Callable[[], object], holds: int = 0) -> bool:
        """False if too much is waiting already. `holds` is the bytes that the chore keeps in memory."""
        if len(self._waiting) >= BACKLOG or (holds and self._bytes_added - self._bytes_done > BACKLOG_BYTES):
            return False
        self._bytes_added += holds
        self._waiting.append((task, holds))
        self._arrived.set()
        return True

    async def done(self) -> None:
        """Wait for the chores that were added before, but not for a stalled disk."""
        reached, token = trio.Event(), trio.lowlevel.current_trio_token()
        self.add(lambda: token.run_sync_soon(reached.set))
        with trio.move_on_after(FLUSH_SECONDS):
            await reached.wait()

    async def run(self) -> None:
        """When cancelled, it first does what is waiting."""
        try:
            while True:
                await self._arrived.wait()
                self._arrived = trio.Event()
                await trio.to_thread.run_sync(self._work, abandon_on_cancel=True)
        finally:
            with trio.move_on_after(FLUSH_SECONDS, shield=True):
                await trio.to_thread.run_sync(self._work, abandon_on_cancel=True)

    def _work(self) -> None:
        with self._working:  # the last round may begin while an abandoned one goes on
            while self._waiting:
                task, holds = self._waiting.popleft()
                try:
                    task()
                except Exception as error:
                    _log.warning("A background task failed: %s", type(error).__name__)
                self._bytes_done += holds
