"""httpcore2's connections on our `SocketStream`. Its own backend encrypts a whole body without yielding."""

import math
import os
import socket
import ssl
import time
from collections.abc import Iterable
from typing import Any

import httpcore2
import trio

from cachefixd.proxy.stream import SocketStream
from cachefixd.proxy.tls import Tls, Transport

# Under the minute after which many gateways close an idle connection, so that we do not race them.
IDLE_SECONDS = 55
# Keeps a NAT from forgetting a connection while the model thinks.
PROBE_AFTER_SECONDS = 30
TCP_KEEPIDLE: int = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE")  # noqa: B009


class Network(httpcore2.AsyncNetworkBackend):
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
            wire = SocketStream(socket.socket(fileno=stream.socket.detach()))
            return _Link(wire, wire, _Watchdog(wire))
        raise httpcore2.ConnectTimeout


class _Watchdog:
    """Closes the wire when a read outlasts `deadline`. A timeout for each read costs a fifth of an event."""

    def __init__(self, wire: SocketStream) -> None:
        self.deadline: float | None = None
        self._wire = wire
        self._sleep: trio.CancelScope | None = None

    def allow(self, seconds: float) -> None:
        self.deadline = trio.current_time() + seconds
        if self._sleep is None:
            self._sleep = trio.CancelScope(deadline=self.deadline)
            trio.lowlevel.spawn_system_task(self._watch, self._sleep)
        elif self.deadline < self._sleep.deadline:
            self._sleep.deadline = self.deadline

    def dismiss(self) -> None:
        self.deadline = None
        if self._sleep is not None:
            self._sleep.cancel()

    async def _watch(self, sleep: trio.CancelScope) -> None:
        with sleep:
            await trio.sleep_forever()
        self._sleep = None
        if self.deadline is None:
            return
        # After a pause of the whole process, the answer may be there already.
        left = self.deadline - trio.current_time()
        if left > 0 or self._wire.has_input():
            self.allow(max(left, 0))
        else:
            self._wire.close()


class _Link(httpcore2.AsyncNetworkStream):
    """`transport` is `wire` itself, or TLS on it."""

    def __init__(self, wire: SocketStream, transport: Transport, watchdog: _Watchdog) -> None:
        self._wire = wire
        self._transport = transport
        self._watchdog = watchdog
        self._used = time.time()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._watchdog.allow(timeout or math.inf)
        try:
            return await self._transport.receive()
        except trio.ClosedResourceError:
            raise httpcore2.ReadTimeout from None
        except OSError as error:
            raise httpcore2.ReadError(_cause(error)) from error
        finally:
            self._watchdog.deadline = None
            self._used = time.time()

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._wire.send_timeout = timeout or math.inf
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
                await tls.shake_hands()
                return _Link(self._wire, tls, self._watchdog)
            raise httpcore2.ConnectTimeout
        except BaseException as error:
            await self.aclose()
            if isinstance(error, OSError):
                raise httpcore2.ConnectError(_cause(error)) from error
            raise

    async def aclose(self) -> None:
        self._watchdog.dismiss()
        self._wire.close()

    def get_extra_info(self, info: str) -> Any:
        """The pool drops an idle connection that is readable."""
        if info != "is_readable":
            return None
        # The pool's own clock stands still while a laptop sleeps, which no connection survives.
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
