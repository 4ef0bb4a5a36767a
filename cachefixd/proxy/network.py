"""One connection to the upstream: opening it, directly or through a proxy, and an exchange on it."""

import os
import socket
import ssl
import time
from collections.abc import Iterator

import trio

from cachefixd.base.pieces import Pieces
from cachefixd.proxy.messages import UpstreamError, header
from cachefixd.proxy.read_timeouts import ReadTimeouts
from cachefixd.proxy.route import Route
from cachefixd.proxy.stream import SocketStream
from cachefixd.proxy.tls import Tls, Transport
from cachefixd.proxy.wire import InvalidHttp, ResponseParser, encode_head

CONNECT_SECONDS = 30
# Under the minute after which many gateways close an idle connection, so that we do not race them.
IDLE_SECONDS = 55
# Keeps a NAT from forgetting a connection while the model thinks.
PROBE_AFTER_SECONDS = 30
TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009
# Up to this size, copying a body behind its head costs less than a second write.
JOINED_BYTES = 256 * 1024

FAILURES = (OSError, InvalidHttp, trio.ClosedResourceError)


class UpstreamConnection:
    """Its methods raise one of `FAILURES`, which `explain` puts into words."""

    def __init__(self, stream: SocketStream, seconds: float, timeouts: ReadTimeouts) -> None:
        stream.send_timeout = seconds
        self.request_sent = False  # whole, so the upstream may have acted on it
        self._stream, self._seconds, self._timeouts = stream, seconds, timeouts
        self._transport: Transport = stream
        self._idle_since = 0.0

    async def start_tls(self, context: ssl.SSLContext | None, hostname: str) -> None:
        assert context
        self._transport = tls = Tls(self._transport, context, hostname)
        await tls.handshake()

    async def ask(self, method: bytes, head: bytes, body: bytes | Pieces) -> ResponseParser:
        """Send a request, and read the head of its final response."""
        self.request_sent = False
        try:
            for number, data in enumerate(_writes(head, body)):
                if number:
                    await trio.lowlevel.checkpoint()  # so that a huge body holds up no stream
                await self._transport.send_all(data)
            self.request_sent = True
        except TimeoutError:
            raise
        except OSError:
            pass  # the upstream may have answered, as with a 413, before it closed
        response, data = await self._read_head(b"")
        while response.status < 200:
            response, data = await self._read_head(data)
        if method in (b"HEAD", b"CONNECT"):
            response.message.complete, response.message.has_surplus = True, bool(data)
        elif data:
            response.feed(data)
        return response

    async def read_more(self, response: ResponseParser) -> None:
        """Add what arrives next to the response's chunks, or complete it."""
        message = response.message
        if data := await self._receive():
            response.feed(data)
        elif header(message.headers, b"transfer-encoding") or header(message.headers, b"content-length"):
            raise InvalidHttp("it closed the connection before the response was complete")
        else:
            message.complete = True

    def finish(self, response: ResponseParser) -> bool:
        """End an exchange that was answered, and say whether the connection can carry another."""
        message, self._idle_since = response.message, time.time()
        return self.request_sent and message.complete and response.keep_alive and not message.has_surplus

    @property
    def is_stale(self) -> bool:
        # By the wall clock: no connection survives a suspend, during which the monotonic one stands still.
        return time.time() - self._idle_since > IDLE_SECONDS or self._transport.has_input()

    def close(self) -> None:
        self._stream.close()

    async def _read_head(self, data: bytes) -> tuple[ResponseParser, bytes]:
        """`data` is what has arrived already. Also returns what follows the head."""
        response = ResponseParser()
        while not response.message.has_head:
            if not (data := data or await self._receive()):
                raise InvalidHttp("it closed the connection before it answered")
            data = response.feed_head(data)
        return response, data

    async def _receive(self) -> bytes:
        self._timeouts.begin_read(self._stream, self._seconds)
        try:
            return await self._transport.receive()
        finally:
            self._timeouts.end_read(self._stream)


def _writes(head: bytes, body: bytes | Pieces) -> Iterator[bytes]:
    if len(body) <= JOINED_BYTES:
        yield head + bytes(body)
    else:
        yield head
        yield from body.chunks() if isinstance(body, Pieces) else [body]


async def connect(route: Route, seconds: float, timeouts: ReadTimeouts) -> UpstreamConnection:
    """`seconds` is how long the upstream may be silent. Raises `UpstreamError`."""
    limit, first = min(CONNECT_SECONDS, seconds), route.proxy.address if route.proxy else route.address
    try:
        with trio.move_on_after(limit):
            stream = await trio.open_tcp_stream(first.host, first.port)
            plain = SocketStream(socket.socket(fileno=stream.socket.detach()))
            connection = UpstreamConnection(plain, seconds, timeouts)
            try:
                plain.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                plain.socket.setsockopt(socket.IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_SECONDS)
                await _secure(connection, route)
            except BaseException:
                connection.close()
                raise
            return connection
    except FAILURES as error:
        raise UpstreamError(f"cannot connect to {route.name}: {_cause(error)}") from None
    raise UpstreamError(f"no connection to {route.name} after {limit:g} s", 504)


async def _secure(connection: UpstreamConnection, route: Route) -> None:
    """TLS to the proxy, a tunnel through it, and TLS to the upstream: whichever of them the route has."""
    address, proxy = route.address, route.proxy
    if proxy and proxy.address.scheme == "https":
        await connection.start_tls(proxy.tls, proxy.address.host)
    if address.scheme != "https":
        return
    if proxy:
        target = address.host_and_port.encode()
        head = encode_head(b"CONNECT %b HTTP/1.1" % target, [(b"Host", target), *proxy.headers])
        answer = await connection.ask(b"CONNECT", head, b"")
        if answer.status >= 300:
            reason = answer.message.reason.decode("ascii", "ignore")
            raise InvalidHttp(f"the proxy answered {answer.status} {reason}")
    await connection.start_tls(route.tls, address.host)


def is_timeout(error: Exception) -> bool:
    return isinstance(error, TimeoutError | trio.ClosedResourceError)


def explain(error: Exception, route: Route, seconds: float) -> UpstreamError:
    if is_timeout(error):
        return UpstreamError(f"{route.name} was silent for {seconds:g} s", 504)
    if isinstance(error, InvalidHttp):
        return UpstreamError(f"no valid response from {route.name}: {error}")
    return UpstreamError(f"lost the connection to {route.name}: {_cause(error)}")


def _cause(error: BaseException) -> str:
    """The fault at the bottom of a chain of exceptions, in plain words."""
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    if error.__cause__:
        return _cause(error.__cause__)
    if isinstance(error, ssl.SSLCertVerificationError):
        detail = getattr(error, "verify_message", None) or error
        return f"its certificate was not accepted ({detail}); a private CA goes in proxy.ca_file"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'reason', None) or error})"
    if isinstance(error, socket.gaierror):
        return f"its name was not found ({error.strerror})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error) or "the connection broke"
