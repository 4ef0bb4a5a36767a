"""Reads requests from one client."""

import io
import math
import socket

import h11
import trio

from cachefixd.proxy.messages import Headers, header
from cachefixd.proxy.responses import Refusal, without_quotation
from cachefixd.proxy.stream import RECEIVE_BYTES, TURN_BYTES, SocketStream

MAX_BODY_BYTES = 100 * 1024 * 1024
MAX_HEAD_BYTES = 128 * 1024
# How long a client may be silent in the middle of a request, in normal times and while we drain.
STALL_SECONDS = 60.0
HURRIED_STALL_SECONDS = 5.0
# A client that was answered this recently may be about to send again, and would not notice a close in time.
RACE_SECONDS = 0.5
DISCARD_SECONDS = 10.0


class Incoming:
    """Raises `OSError` when the client has gone, or has been silent for too long."""

    def __init__(self, wire: SocketStream) -> None:
        self.http = h11.Connection(h11.SERVER)
        self.idle = True
        self._wire = wire
        self._unread = b""
        self._hurried = False
        self._idle_seconds = STALL_SECONDS
        self._waiting = trio.CancelScope()
        self._waiting_since = trio.current_time()

    def hurry(self) -> None:
        """From now on, give up on an idle or stalled client as soon as is safe."""
        self._hurried = True
        self._waiting.deadline = self._deadline()

    async def wait_for_request(self) -> None:
        self.idle = True
        # Some clients end a body with a line break that they do not count.
        while not (start := self._unread.lstrip(b"\r\n")):
            self._unread = await self._receive()
        self._unread = start
        self.idle = False
        # Closing a kept-alive connection can race with its next request, so that is left to the client.
        self._idle_seconds = math.inf

    async def head(self) -> h11.Request:
        # A parser for each request, because it is not shown the whole of a body.
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self.http.receive_data(self._unread)
        event = await self._next_event()
        assert isinstance(event, h11.Request)
        return event

    async def body(self, headers: Headers) -> bytes:
        chunked = header(headers, b"transfer-encoding") is not None
        length = 0 if chunked else int(header(headers, b"content-length") or 0)
        _check_size(length)
        if self.http.they_are_waiting_for_100_continue:
            proceed = h11.InformationalResponse(status_code=100, reason=b"Continue", headers=[])
            await self._wire.send_all(self.http.send(proceed))
        return await (self._chunked_body() if chunked else self._sized_body(length))

    async def wait_for_hang_up(self) -> None:
        """Return when the client has gone. What it sends meanwhile is kept for the next request."""
        try:
            while data := await self._wire.receive():
                self._unread += data
                if len(self._unread) > MAX_HEAD_BYTES:
                    await trio.sleep_forever()
        except OSError:
            return

    async def discard(self) -> None:
        """Let a refused client finish sending: closing on unread bytes would destroy our answer."""
        self._wire.socket.shutdown(socket.SHUT_WR)
        with trio.move_on_after(DISCARD_SECONDS):
            while True:
                await self._receive(TURN_BYTES)

    async def _sized_body(self, length: int) -> bytes:
        """Straight from the socket into its final place. Through h11 it would be copied three more times."""
        start = self.http.trailing_data[0]
        self._unread = start[length:]
        if len(start) >= length:
            return start[:length]
        # BytesIO hands over its buffer without a copy. A length that is only claimed touches no memory.
        body = io.BytesIO(bytes(length))
        filled = body.write(start)
        turn_at = TURN_BYTES
        with body.getbuffer() as view:
            while filled < length:
                with view[filled : filled + TURN_BYTES] as space:
                    filled += await self._receive_into(space)
                if filled >= turn_at:
                    turn_at += TURN_BYTES
                    await trio.lowlevel.checkpoint()
        return body.getvalue()

    async def _chunked_body(self) -> bytes:
        body = io.BytesIO()
        while isinstance(event := await self._next_event(), h11.Data):
            body.write(event.data)
            _check_size(body.tell())
        self._unread = self.http.trailing_data[0]
        return body.getvalue()

    async def _next_event(self) -> object:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data(await self._receive())
        except h11.RemoteProtocolError as error:
            raise Refusal(f"the request is not valid HTTP/1.1 ({without_quotation(error)})", 501) from None
        return event

    async def _receive(self, max_bytes: int = RECEIVE_BYTES) -> bytes:
        await self._wait_for_input()
        if data := self._wire.socket.recv(max_bytes):
            return data
        raise ConnectionAbortedError

    async def _receive_into(self, space: memoryview) -> int:
        while True:
            try:
                count = self._wire.socket.recv_into(space)
            except BlockingIOError:
                await self._wait_for_input()
                continue
            if not count:
                raise ConnectionAbortedError
            return count

    async def _wait_for_input(self) -> None:
        self._waiting_since = trio.current_time()
        with trio.CancelScope(deadline=self._deadline()) as self._waiting:
            await trio.lowlevel.wait_readable(self._wire.socket)
        if self._waiting.cancelled_caught and not self._wire.has_input():
            raise TimeoutError

    def _deadline(self) -> float:
        if self._hurried:
            return self._waiting_since + (RACE_SECONDS if self.idle else HURRIED_STALL_SECONDS)
        return self._waiting_since + (self._idle_seconds if self.idle else STALL_SECONDS)


def _check_size(length: int) -> None:
    if length > MAX_BODY_BYTES:
        raise Refusal(f"the request is larger than {MAX_BODY_BYTES >> 20} MB", 413)
