"""The network backend that puts httpcore2's connections on our `SocketStream` and `Tls`.

Those modules say why. Unlike httpcore2's own backend, it also names the cause of a failed connection, and
does not reuse a connection from before a suspend. Tests check both.
"""

import math
import os
import socket
import ssl
import time
from collections.abc import Iterable
from typing import Any

import httpcore2
import trio

from cachefixd.proxy.read_timeouts import ReadTimeouts
from cachefixd.proxy.stream import SocketStream
from cachefixd.proxy.tls import Tls, Transport

# Under the minute after which many gateways close an idle connection, so that we do not race them.
IDLE_SECONDS = 55
# Keeps a NAT from forgetting a connection while the model thinks.
PROBE_AFTER_SECONDS = 30
TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009


class Network(httpcore2.AsyncNetworkBackend):
    def __init__(self, timeouts: ReadTimeouts) -> None:
        self._timeouts = timeouts

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        with trio.move_on_after(timeout or math.inf):
            try:
                stream = await trio.open_tcp_stream(host, port)
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                stream.setsockopt(socket.IPPROTO_TCP, TCP_KEEPIDLE, PROBE_AFTER_SECONDS)
            except OSError as error:
                raise httpcore2.ConnectError(_cause(error)) from error
            plain = SocketStream(socket.socket(fileno=stream.socket.detach()))
            return _NetworkStream(plain, plain, self._timeouts)
        raise httpcore2.ConnectTimeout


class _NetworkStream(httpcore2.AsyncNetworkStream):
    """`transport` is `stream` itself, or TLS on it."""

    def __init__(self, stream: SocketStream, transport: Transport, timeouts: ReadTimeouts) -> None:
        self._timeouts = timeouts
        self._stream = stream
        self._transport = transport
        self._used = time.time()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._timeouts.begin_read(self._stream, timeout or math.inf)
        try:
            return await self._transport.receive()
        except trio.ClosedResourceError:
            raise httpcore2.ReadTimeout from None
        except OSError as error:
            raise httpcore2.ReadError(_cause(error)) from error
        finally:
            self._timeouts.end_read(self._stream)
            self._used = time.time()

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.send_timeout = timeout or math.inf
        try:
            await self._transport.send_all(buffer)
        except TimeoutError as error:
            raise httpcore2.WriteTimeout from error
        except OSError as error:
            raise httpcore2.WriteError(_cause(error)) from error

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        try:
            with trio.move_on_after(timeout or math.inf):
                tls = Tls(self._transport, ssl_context, server_hostname)
                await tls.handshake()
                return _NetworkStream(self._stream, tls, self._timeouts)
            raise httpcore2.ConnectTimeout
        except BaseException as error:
            await self.aclose()
            if isinstance(error, OSError):
                raise httpcore2.ConnectError(_cause(error)) from error
            raise

    async def aclose(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        """The pool drops an idle connection that is readable."""
        if info != "is_readable":
            return None
        # No connection survives a suspend, during which the pool's monotonic clock stands still.
        return time.time() - self._used > IDLE_SECONDS or self._transport.has_input()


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
