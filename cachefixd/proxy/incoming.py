"""Reads requests from one client."""

import io
import math
import socket
from typing import NamedTuple

import trio

from cachefixd.proxy.body_memory import UNCOUNTED_BYTES, BodyMemory, Reservation
from cachefixd.proxy.messages import Headers, by_name
from cachefixd.proxy.responses import Refusal
from cachefixd.proxy.stream import RECEIVE_BYTES, YIELD_BYTES, SocketStream
from cachefixd.proxy.wire import MAX_HEAD_BYTES, ChunkedBodyParser, InvalidHttp, RequestParser

MAX_BODY_BYTES = 100 * 1024 * 1024
# How long a client may be silent in the middle of a request, in normal times and while we drain.
STALL_SECONDS = 60.0
HURRIED_STALL_SECONDS = 5.0
# A client that was answered this recently may be about to send again, and would not notice a close in time.
RACE_SECONDS = 0.5
# How long the rest of a refused request is read and thrown away.
DISCARD_SECONDS = 10.0


class RequestHead(NamedTuple):
    method: bytes
    target: bytes
    headers: Headers
    fields: dict[bytes, bytes]  # the headers by name
    is_http_1_0: bool
    keep_alive: bool


UNREAD_HEAD = RequestHead(b"", b"", [], {}, is_http_1_0=False, keep_alive=False)


class Incoming:
    """Raises `Refusal` or `InvalidHttp`, and `OSError` when the client has gone or is silent for too long."""

    def __init__(self, stream: SocketStream, memory: BodyMemory) -> None:
        self.idle = True
        self._stream = stream
        self._memory = memory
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

    async def head(self) -> RequestHead:
        parser = RequestParser()
        while not parser.message.has_head:
            self._unread = parser.feed_head(self._unread or await self._receive())
        headers, is_http_1_0 = parser.message.headers, parser.version != "1.1"
        fields = by_name(headers)
        if not is_http_1_0 and b"host" not in fields:
            raise InvalidHttp("it has no Host header")
        keep_alive = parser.keep_alive and not is_http_1_0
        return RequestHead(parser.method, parser.message.target, headers, fields, is_http_1_0, keep_alive)

    async def body(self, head: RequestHead, reservation: Reservation) -> bytes:
        chunked = head.fields.get(b"transfer-encoding")
        if chunked is not None and chunked.strip().lower() != b"chunked":
            raise InvalidHttp("the only transfer encoding that is supported is chunked")
        length = 0 if chunked else int(head.fields.get(b"content-length", 0))
        _check_size(length)
        if head.fields.get(b"expect", b"").lower() == b"100-continue" and not head.is_http_1_0:
            await self._stream.send_all(b"HTTP/1.1 100 Continue\r\n\r\n")
        with reservation.upload:
            return await (
                self._chunked_body(reservation) if chunked else self._sized_body(length, reservation)
            )
        raise Refusal("the request's body arrived too slowly while other requests waited; send it again", 408)

    async def wait_for_hang_up(self) -> None:
        """Return when the client has gone. What it sends meanwhile is kept for the next request."""
        try:
            while data := await self._stream.receive():
                self._unread += data
                if len(self._unread) > MAX_HEAD_BYTES:
                    await trio.sleep_forever()
        except OSError:
            return

    async def discard(self) -> None:
        """Let a refused client finish sending: closing on unread bytes would destroy our answer."""
        self._stream.socket.shutdown(socket.SHUT_WR)
        with trio.move_on_after(DISCARD_SECONDS):
            while True:
                await self._receive(YIELD_BYTES)

    async def _sized_body(self, length: int, reservation: Reservation) -> bytes:
        """Read from the socket into its final place. The parser would copy it twice more."""
        start = self._unread
        self._unread = start[length:]
        if len(start) >= length:
            return start[:length]
        await self._memory.reserve(reservation, length)
        # BytesIO hands over its buffer without a copy, and pages take no memory until they are written.
        body = io.BytesIO(bytes(length))
        filled = body.write(start)
        yield_at = YIELD_BYTES
        with body.getbuffer() as view:
            while filled < length:
                with view[filled : filled + YIELD_BYTES] as space:
                    filled += await self._receive_into(space)
                reservation.note_progress(filled)
                if filled >= yield_at:
                    yield_at += YIELD_BYTES
                    await trio.lowlevel.checkpoint()
        return body.getvalue()

    async def _chunked_body(self, reservation: Reservation) -> bytes:
        body, parser = io.BytesIO(), ChunkedBodyParser()
        while not parser.message.complete:
            self._unread = parser.feed_body(self._unread or await self._receive())
            body.writelines(parser.message.chunks)
            parser.message.chunks.clear()
            _check_size(body.tell())
            if body.tell() > UNCOUNTED_BYTES and not reservation.size:
                await self._memory.reserve(reservation, MAX_BODY_BYTES)  # its length is not known yet
            reservation.note_progress(body.tell())
        self._memory.shrink(reservation, body.tell())
        return body.getvalue()

    async def _receive(self, max_bytes: int = RECEIVE_BYTES) -> bytes:
        await self._wait_for_input()
        if data := self._stream.socket.recv(max_bytes):
            return data
        raise ConnectionAbortedError

    async def _receive_into(self, space: memoryview) -> int:
        while True:
            try:
                count = self._stream.socket.recv_into(space)
            except BlockingIOError:
                await self._wait_for_input()
                continue
            if not count:
                raise ConnectionAbortedError
            return count

    async def _wait_for_input(self) -> None:
        self._waiting_since = trio.current_time()
        with trio.CancelScope(deadline=self._deadline()) as self._waiting:
            await trio.lowlevel.wait_readable(self._stream.socket)
        if self._waiting.cancelled_caught and not self._stream.has_input():
            raise TimeoutError

    def _deadline(self) -> float:
        if self._hurried:
            return self._waiting_since + (RACE_SECONDS if self.idle else HURRIED_STALL_SECONDS)
        return self._waiting_since + (self._idle_seconds if self.idle else STALL_SECONDS)


def _check_size(length: int) -> None:
    if length > MAX_BODY_BYTES:
        raise Refusal(f"the request is larger than {MAX_BODY_BYTES >> 20} MB", 413)
