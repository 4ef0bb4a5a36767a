"""A real daemon that knows nothing of the user's settings, state or environment."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from cachefixctl.daemon import private
from cachefixd.base import folders
from cachefixd.base.errors import UserError


class Sandbox(NamedTuple):
    url: str
    control: Path


@contextmanager
def sandbox(upstream: str) -> Iterator[Sandbox]:
    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):  # so that these, too, unwind the stack
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: sys.exit(128 + got)))
        home = stack.enter_context(private.socket_folder("cachefix-demo-"))
        # For this process too, which would otherwise keep the price table in the user's cache folder.
        environment = {"HOME": str(home), "CACHE_FIX_PROXY_UPSTREAM": upstream}
        stack.enter_context(patch.dict(os.environ, environment, clear=True))
        log = home / "cachefixd.log"
        # Interrupted halfway, this would leave a daemon that makes the folder again once it is removed.
        with _signals_held():
            daemon = stack.enter_context(private.spawned(home, environment, log))
            stack.callback(daemon.kill)
        try:
            url = private.url_of(daemon, log)
        except UserError as error:
            raise UserError(f"The demo's cachefixd did not start. Reinstall cachefix.\n{error}") from error
        yield Sandbox(url, home / folders.CONTROL_SOCKET)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Not with a signal mask, which a child would inherit."""
    held: list[int] = []
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: held.append(got)))
        yield
    for each in held:
        signal.raise_signal(each)
