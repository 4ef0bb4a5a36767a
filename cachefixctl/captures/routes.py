"""The ways from a saved request to a simulator: directly, or through the daemon's own engine."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from cachefixctl import simulator
from cachefixctl.captures.load import CapturedRequest
from cachefixctl.simulator.betas import KNOWN
from cachefixd.app.engine import MESSAGES, Engine
from cachefixd.prompt.caller import Caller
from cachefixd.proxy.messages import Headers, Request, Response
from cachefixd.settings.model import Settings


class Direct:
    def __init__(self) -> None:
        # Only the real API can check its own signatures. Replies are in no capture, so none is made up.
        self._api = simulator.Simulator(
            lambda _: simulator.Reply([], "end_turn"), check_signatures=False, keep_bodies=False
        )
        self.answers: list[simulator.Exchange] = []  # the last for each request

    async def play(self, saved: CapturedRequest, now: float) -> None:
        self._saved, self._api.clock.now = saved, now
        headers = [(name.encode(), value.encode()) for name, value in saved.about.headers.items()]
        await self._handle(Request(b"POST", MESSAGES, headers + _credential(saved), saved.body))
        self.answers.append(self._answer)

    async def _handle(self, request: Request) -> None:
        self._call(request)

    def _call(self, request: Request) -> None:
        # A newer client's betas would be refused, and a body saved without headers may need any.
        headers = self._saved.about.headers
        asked = set(Caller.of(request.headers).betas) if headers else KNOWN
        self._answer = self._api.messages(
            bytes(request.body), headers | {"anthropic-beta": ",".join(asked & KNOWN)}
        )


class Proxied(Direct):
    """Stands on both sides of an engine: as its upstream, and as the client that takes its reply."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        super().__init__()
        self.engine = Engine(
            settings, self, state_dir=folder, claude_dir=folder, clock=lambda: self._api.clock.now
        )

    async def _handle(self, request: Request) -> None:
        await self.engine.handle(request, self)
        await self.engine.settled()

    @asynccontextmanager
    async def send(self, request: Request) -> AsyncIterator[Response]:
        self._call(request)

        async def body() -> AsyncIterator[bytes]:
            yield msgspec.json.encode(self._answer.response)

        yield Response(self._answer.status, b"", [], body())

    async def relay(self, response: Response, tap: Callable[[bytes], None] | None = None) -> None:
        async for chunk in response.body:
            if tap:
                tap(chunk)


def _credential(saved: CapturedRequest) -> Headers:
    """A capture keeps only the kind of credential, so this makes up one of that kind."""
    token = {"subscription": b"sk-ant-oat-replay", "token": b"replay"}.get(saved.caller.auth)
    return [(b"authorization", b"Bearer " + token)] if token else []
