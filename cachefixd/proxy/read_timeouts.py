"""Timeouts for reads from the upstream, kept by one task.

A trio cancel scope around each read would be simpler, but in the latency benchmark it adds 15% to the CPU
time of a streamed event. Here a read only notes its deadline, and the task wakes about once per timeout.
"""

import math

import trio

from cachefixd.proxy.stream import SocketStream


class ReadTimeouts:
    """A read that outlasts its timeout has its stream closed, and so raises `trio.ClosedResourceError`."""

    def __init__(self) -> None:
        self._deadlines: dict[SocketStream, float] = {}
        self._sleep = trio.CancelScope()

    def begin_read(self, stream: SocketStream, seconds: float) -> None:
        deadline = self._deadlines[stream] = trio.current_time() + seconds
        if deadline < self._sleep.deadline:
            self._sleep.deadline = deadline

    def end_read(self, stream: SocketStream) -> None:
        self._deadlines.pop(stream, None)

    async def run(self) -> None:
        while True:
            self._sleep = trio.CancelScope(deadline=min(self._deadlines.values(), default=math.inf))
            with self._sleep:
                await trio.sleep_forever()
            now = trio.current_time()
            for stream, deadline in list(self._deadlines.items()):
                # If the whole process was paused, the deadline has passed but the answer may be there.
                if deadline <= now and not stream.has_input():
                    self.end_read(stream)
                    stream.close()
