"""What the control API may use of the running daemon."""

from typing import Protocol

import trio

from cachefixd.app.engine import Engine
from cachefixd.proxy.server import Server
from cachefixd.proxy.settings import ProxySettings
from cachefixd.proxy.upstream import Upstream
from cachefixd.settings.live import LiveSettings


class MetricsView(Protocol):
    url: str | None
    error: str | None


class DaemonView(Protocol):
    settings: LiveSettings
    instance: str
    started: float
    started_with: ProxySettings
    url: str
    upstream: Upstream
    engine: Engine
    server: Server
    stopping: trio.Event

    @property
    def metrics(self) -> MetricsView: ...

    def reload(self) -> None: ...
