"""Sends requests to the upstream over pooled connections."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpcore2
import trio

from cachefixd.api.hosts import is_anthropic
from cachefixd.base.pieces import Pieces
from cachefixd.proxy.messages import Headers, Request, Response, UpstreamError, end_to_end
from cachefixd.proxy.network import IDLE_SECONDS, Network
from cachefixd.proxy.read_timeouts import ReadTimeouts
from cachefixd.proxy.responses import without_quotation
from cachefixd.proxy.route import plan_route
from cachefixd.proxy.settings import ProxySettings

CONNECT_SECONDS = 30
IDLE_CONNECTIONS = 32

LOOP_HEADER = b"x-loop-guard"
# This many unanswered requests may be a forwarding loop that changes the body on every round.
MAX_UNANSWERED = 16

FAILURES = (httpcore2.NetworkError, httpcore2.TimeoutException, httpcore2.ProtocolError, httpcore2.ProxyError)


class _Pool:
    """The connections made under one version of the settings."""

    def __init__(self, settings: ProxySettings, read_timeouts: ReadTimeouts) -> None:
        self.route = plan_route(settings)
        self.is_anthropic = is_anthropic(settings.upstream)
        self.users = 0
        timeout = settings.timeout_seconds
        self.timeouts = {"connect": min(CONNECT_SECONDS, timeout), "read": timeout, "write": timeout}
        self.connections = httpcore2.AsyncConnectionPool(
            ssl_context=self.route.tls,
            proxy=self.route.proxy,
            max_connections=None,
            max_keepalive_connections=IDLE_CONNECTIONS,
            keepalive_expiry=IDLE_SECONDS,
            network_backend=Network(read_timeouts),
        )

    def explain(self, error: Exception) -> UpstreamError:
        name = self.route.name
        match error:
            case httpcore2.ConnectTimeout():
                return UpstreamError(f"no connection to {name} after {self.timeouts['connect']:g} s", 504)
            case httpcore2.TimeoutException():
                return UpstreamError(f"{name} was silent for {self.timeouts['read']:g} s", 504)
            case httpcore2.ConnectError():
                return UpstreamError(f"cannot connect to {name}: {error}")
            case httpcore2.ProxyError():
                return UpstreamError(f"cannot connect to {name}: the proxy answered {error}")
            case httpcore2.ProtocolError():
                return UpstreamError(f"no valid response from {name}: {without_quotation(error)}")
        return UpstreamError(f"lost the connection to {name}: {error}")


class _Attempt:
    """A request's body, which notes how far the sending got."""

    def __init__(self, body: bytes | Pieces) -> None:
        self._body = body
        self._connected = False
        self._sent = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._body.chunks() if isinstance(self._body, Pieces) else [self._body]:
            yield chunk
            if len(chunk) < len(self._body):
                await trio.lowlevel.checkpoint()  # so that a huge body holds up no stream
        self._sent = True

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        self._connected |= event == "connection.connect_tcp.started"

    @property
    def met_stale_connection(self) -> bool:
        """A pooled connection broke before the request was whole, so the API cannot have acted on it."""
        return not (self._connected or self._sent)


class Upstream:
    """A `Sender`. `last_error` says why the latest request failed, until another is answered."""

    def __init__(self, settings: ProxySettings) -> None:
        self.last_error: str | None = None
        self._read_timeouts = ReadTimeouts()
        self._pool = _Pool(settings, self._read_timeouts)
        self._retired: list[_Pool] = []
        self._token = secrets.token_hex(8).encode()
        self._unanswered_sizes: list[int] = []

    def configure(self, settings: ProxySettings) -> None:
        """Apply to later requests, reading certificates anew. On `UserError` nothing has changed."""
        pool = _Pool(settings, self._read_timeouts)
        if self._pool.users or self._pool.connections.connections:
            self._retired.append(self._pool)
        self._pool = pool

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Send inside this block, which enforces the read timeout and closes the connections at its end."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._read_timeouts.run)
                yield
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            # The block's own exception, which its caller expects without the nursery's wrapper.
            raise group.exceptions[0] from group.exceptions[0].__cause__
        finally:
            with trio.CancelScope(shield=True):
                for pool in (*self._retired, self._pool):
                    await pool.connections.aclose()

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        pool = self._pool
        pool.users += 1
        try:
            answer = await self._ask(pool, request)
            # In a forwarding loop the 508 is our own, and `last_error` has just been set to its cause.
            if answer.status != 508:
                self.last_error = None
            body = self._read(pool, answer)
            try:
                yield Response(answer.status, answer.extensions["reason_phrase"], answer.headers, body)
            finally:
                with trio.CancelScope(shield=True):
                    await body.aclose()
                    await answer.aclose()
        finally:
            pool.users -= 1
            await self._close_retired()

    async def _ask(self, pool: _Pool, request: Request) -> httpcore2.Response:
        url = pool.route.address.url(pool.route.base_path + request.target)
        headers = self._guard_against_loop(pool, request, _reframed(request, pool.route.address.authority))
        self._unanswered_sizes.append(len(request.body))
        try:
            while True:
                attempt = _Attempt(request.body)
                options = {"timeout": pool.timeouts, "trace": attempt.trace}
                outgoing = httpcore2.Request(
                    request.method, url, headers=headers, content=attempt, extensions=options
                )
                try:
                    return await pool.connections.handle_async_request(outgoing)
                except FAILURES as error:
                    broke = isinstance(error, httpcore2.NetworkError | httpcore2.RemoteProtocolError)
                    if not (broke and attempt.met_stale_connection):
                        raise self._failed(pool.explain(error)) from None
        finally:
            self._unanswered_sizes.remove(len(request.body))

    async def _read(self, pool: _Pool, answer: httpcore2.Response) -> AsyncGenerator[bytes]:
        # Not `aiter_stream`, which puts one more generator in the way of every event.
        chunks: Any = aiter(answer.stream)  # type: ignore[arg-type]
        try:
            async for chunk in chunks:
                yield chunk
        except FAILURES as error:
            raise self._failed(pool.explain(error)) from None
        finally:
            await chunks.aclose()

    def _guard_against_loop(self, pool: _Pool, request: Request, headers: Headers) -> Headers:
        """Detect an upstream that leads back to this daemon, by a header with a random token.

        A looping request returns while one of the same size is unanswered. The header is added only then,
        so that other requests go out as they came.
        """
        if any(self._token in value for key, value in headers if key.lower() == LOOP_HEADER):
            message = (
                f"{pool.route.name} leads back to this daemon; set proxy.upstream to the API or a gateway"
            )
            raise self._failed(UpstreamError(message, 508))
        if pool.is_anthropic:
            return [pair for pair in headers if pair[0].lower() != LOOP_HEADER]
        waiting = self._unanswered_sizes
        if len(waiting) >= MAX_UNANSWERED or len(request.body) in waiting:
            return [*headers, (LOOP_HEADER, self._token)]
        return headers

    def _failed(self, error: UpstreamError) -> UpstreamError:
        self.last_error = str(error)
        return error

    async def _close_retired(self) -> None:
        while unused := next((pool for pool in self._retired if not pool.users), None):
            self._retired.remove(unused)
            await unused.connections.aclose()


def _reframed(request: Request, host: str) -> Headers:
    """The request's headers, in their order, with the upstream's host and the length of this body."""
    ours = {b"host": host.encode()}
    if request.body or request.method in (b"POST", b"PUT", b"PATCH"):
        ours[b"content-length"] = b"%d" % len(request.body)
    headers = []
    for key, value in end_to_end(request.headers):
        name = key.lower()
        if name in ours:
            headers.append((key, ours.pop(name)))
        elif name not in (b"host", b"content-length", b"expect"):
            headers.append((key, value))
    return headers + [(name.title(), value) for name, value in ours.items()]
