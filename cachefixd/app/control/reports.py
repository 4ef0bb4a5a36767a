"""What the daemon says about itself."""

import os
from typing import Literal

import msgspec

from cachefixd import __version__
from cachefixd.accounting.recorder import TelemetryReport
from cachefixd.accounting.savings import Saving
from cachefixd.app.control.daemon_view import DaemonView
from cachefixd.base import paths
from cachefixd.extension_api.reports import ExtensionReport
from cachefixd.pipeline.reports import PipelineReport
from cachefixd.proxy.connection import Counters
from cachefixd.settings import variables


class Health(msgspec.Struct, kw_only=True):
    """Any local user can read this, so it holds nothing about the upstream or the traffic."""

    status: Literal["ok", "stopping"]
    service: str = "cachefixd"
    version: str
    instance: str  # random; the same value on the owner-only socket proves whose daemon this is


class Stats(msgspec.Struct, kw_only=True):
    started: float
    in_flight: int
    server: Counters
    telemetry: TelemetryReport
    pipeline: PipelineReport
    savings: dict[str, Saving]  # estimated, by extension
    forgone: dict[str, Saving]  # what would have been saved while edits were paused
    extensions: list[ExtensionReport]


class Status(Stats, kw_only=True):
    status: str
    version: str
    instance: str
    pid: int
    url: str
    paused: bool
    upstream: str
    upstream_error: str | None
    config_file: str
    config_error: str | None
    address_changed: bool  # the settings name another address, which takes a restart
    overrides: dict[str, str]
    ignored: list[str]


def health(daemon: DaemonView) -> Health:
    state: Literal["ok", "stopping"] = "stopping" if daemon.stopping.is_set() else "ok"
    return Health(status=state, version=__version__, instance=daemon.instance)


def stats(daemon: DaemonView) -> Stats:
    insight = daemon.engine.tracker.report()
    return Stats(
        started=daemon.started,
        in_flight=daemon.server.in_flight,
        server=daemon.server.counters,
        telemetry=daemon.engine.recorder.report(),
        pipeline=daemon.engine.pipeline.report(),
        savings=insight.savings,
        forgone=insight.forgone,
        extensions=daemon.engine.registry.report(),
    )


def status(daemon: DaemonView) -> Status:
    settings = daemon.settings
    now, before = settings.current.proxy, daemon.started_with
    return Status(
        **msgspec.structs.asdict(stats(daemon)),
        status=health(daemon).status,
        version=__version__,
        instance=daemon.instance,
        pid=os.getpid(),
        url=daemon.url,
        paused=settings.current.paused,
        upstream=now.upstream,
        upstream_error=daemon.upstream.last_error,
        config_file=str(paths.config_file()),
        config_error=settings.error,
        address_changed=(now.bind, now.port) != (before.bind, before.port),
        overrides=variables.overrides(settings.environ),
        ignored=variables.ignored(settings.environ),
    )
