"""This system's service manager, and the proof that the daemon behind an address works."""

import sys
import time
from contextlib import suppress

import click

from cachefixctl.claude_code.routing import daemon_url, reachable
from cachefixctl.daemon import client
from cachefixctl.install.launchd import Launchd
from cachefixctl.install.listener import identify
from cachefixctl.install.manager import Manager
from cachefixctl.install.systemd import Systemd
from cachefixctl.term.layout import counted
from cachefixd.app.control.reports import Process, Status
from cachefixd.base.errors import UserError
from cachefixd.settings.load import load

_START_SECONDS = 20
_GLANCE_SECONDS = 1
_POLL_SECONDS = 0.05


def manager() -> Manager:
    return Launchd() if sys.platform == "darwin" else Systemd()


def installed_manager() -> Manager:
    found = manager()
    if not found.installed():
        raise UserError("The service is not installed. Install it with `cachefixctl setup`.")
    return found


def status() -> Process | None:
    """The running daemon, of whichever release, or None."""
    try:
        return client.process()
    except client.DaemonDown:
        return None


def url(found: Process | Status | None) -> str:
    """Where the daemon with this status listens, or where it would."""
    return reachable(found.url) if found else daemon_url(load().proxy)


def upstream(found: Process | Status | None) -> str:
    return found.upstream if found else load().proxy.upstream


def announce_wait() -> None:
    """A stop can take minutes, and must not look like a hang."""
    with suppress(UserError):
        if in_flight := client.process(timeout=_GLANCE_SECONDS).in_flight:
            click.echo(f"Waiting for {counted(in_flight, 'request')} in flight to finish.", err=True)


def await_status() -> Process:
    """launchd returns before the daemon is ready."""
    deadline = time.monotonic() + _START_SECONDS
    while not (found := status()):
        if time.monotonic() > deadline:
            raise UserError("cachefixd did not start. `cachefixctl logs` says why.")
        time.sleep(_POLL_SECONDS)
    return found


def prove_ours(address: str, instance: str) -> None:
    """Credentials will go to `address`, so it has to be the process behind our owner-only socket."""
    listener = identify(address)
    if listener.kind == "nobody":
        raise UserError(f"cachefixd runs, but nothing listens at {address}. Run `cachefixctl setup` again.")
    if listener.health.get("instance") != instance:
        raise UserError(
            f"Something other than your cachefixd answers at {address}. Stop it, or choose another port:"
            " `CACHE_FIX_PROXY_PORT=9802 cachefixctl setup`."
        )


def prove_upstream() -> str:
    """Have the daemon call its upstream, without credentials. Returns what it reached."""
    probe = client.probe()
    if probe.error is not None:
        raise UserError(
            f"cachefixd cannot reach its upstream: {probe.error.rstrip('.')}. Check your network, and"
            " proxy.upstream, proxy.https_proxy and proxy.ca_file in `cachefixctl config`."
        )
    return probe.upstream
