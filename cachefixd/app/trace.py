"""The debug log's line for each request. It has no header, query or body."""

import logging
import time
from collections.abc import Callable

from cachefixd.proxy.messages import Reply, Request, Response

_log = logging.getLogger("cachefixd")


class Traced:
    """A `Reply` that logs what passed through it."""

    def __init__(self, request: Request, reply: Reply) -> None:
        self._route = b"%s %s" % (request.method, request.target.partition(b"?")[0])
        self._size = len(request.body)
        self._reply = reply
        self._started = time.monotonic()

    async def relay(self, response: Response, tap: Callable[[bytes], None] | None = None) -> None:
        waited = time.monotonic() - self._started
        try:
            await self._reply.relay(response, tap)
        finally:
            _log.debug(
                "%s: %d to a request of %d bytes, after %.3f s, ended at %.3f s",
                self._route.decode("latin-1"),
                response.status,
                self._size,
                waited,
                time.monotonic() - self._started,
            )
