"""The plan of a request that was sent without one, because a quick check showed that it needs no edit."""

from collections.abc import Awaitable, Callable

import trio

from cachefixd.edits.plan import Plan

# Planning would compete with the upload, on the event loop or for the GIL. So the upload goes first.
HEAD_START_SECONDS = 0.02


class LatePlan:
    """`run` makes it while the reply is awaited.

    Neither that nor the wait for it can be cancelled: the request has gone, and so must be accounted for.
    """

    def __init__(self, make: Callable[[], Awaitable[Plan | None]]) -> None:
        self._make = make
        self._plan: Plan | None = None
        self._wanted, self._made = trio.Event(), trio.Event()

    @property
    def is_made(self) -> bool:
        return self._made.is_set()

    async def run(self) -> None:
        with trio.CancelScope(shield=True):
            with trio.move_on_after(HEAD_START_SECONDS):
                await self._wanted.wait()
            try:
                self._plan = await self._make()
            finally:
                self._made.set()

    async def result(self) -> Plan | None:
        self._wanted.set()
        with trio.CancelScope(shield=True):
            await self._made.wait()
        return self._plan
