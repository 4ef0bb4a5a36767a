"""A daemon of our own, for as long as one command needs it."""

import fcntl
import itertools
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdirb

from cachefixctl.install import inherit, routing
from cachefixctl.install.manager import daemon_command
from cachefixctl.install.plan import routed_files
from cachefixctl.install.receipt import Receipt
from cachefixctl.install.routing import BASE_URL
from cachefixctl.term.text import printable
from cachefixd.base import folders, paths
from cachefixd.base.errors import UserError
from cachefixd.settings.load import load
from cachefixd.settings.secrets import redacted

# The path of a Unix socket is limited to about a hundred bytes.
_LONGEST_PARENT = 60


def daemon_environment(environ: Mapping[str, str]) -> dict[str, str]:
    carried = Receipt.read().config.get("proxy.upstream")
    daemon = inherit.daemon_environment(environ, from_node=BASE_URL in environ and not routed_files())
    if carried and not environ.get(BASE_URL):
        # That gateway came from another of the user's Claude Code folders; this one goes direct.
        daemon.setdefault(inherit.UPSTREAM, carried.before or routing.ANTHROPIC)
    if environ.get(inherit.UPSTREAM):
        return daemon
    for path in routing.project_files(Path.cwd()):
        # Claude Code asks before trusting a project with credentials; we cannot, so we do not follow it.
        url = inherit.gateway(routing.file_environment(path))
        if url and not routing.same_place(url, load(daemon).proxy.upstream):
            raise UserError(
                f"{path} sends this project to {printable(redacted(url))}."
                f" If you trust that, set {inherit.UPSTREAM} to it and try again."
            )
    return daemon


@contextmanager
def free_slot() -> Iterator[Path]:
    """The first free folder. Not a random one: with its sandbox on, the client puts the path of
    --settings into a tool's description, where a new path would miss the cache on every resume."""
    for number in itertools.count(1):
        folder = paths.state_dir() / "run" / str(number)
        try:
            for each in (paths.state_dir(), folder.parent, folder):
                each.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
        except OSError:
            with TemporaryDirectory() as spare:
                yield Path(spare)
            return
        try:
            if _locked(descriptor):
                yield folder
                return
        finally:
            os.close(descriptor)


def _locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def started(environ: Mapping[str, str], log: Path) -> Iterator[tuple[str, Path]]:
    """Yields its URL and control socket."""
    with socket_folder("cachefix") as control, spawned(control, environ, log) as daemon:
        yield url_of(daemon, log), control / folders.CONTROL_SOCKET


@contextmanager
def socket_folder(prefix: str) -> Iterator[Path]:
    """A temporary folder whose path leaves room for a socket's name."""
    parent = None if len(gettempdirb()) <= _LONGEST_PARENT else "/tmp"
    with TemporaryDirectory(prefix=prefix, dir=parent) as folder:
        yield Path(folder)


@contextmanager
def spawned(control: Path, environ: Mapping[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (
        log.open("wb") as stderr,
        subprocess.Popen(
            [*daemon_command(), "--private", str(control)],
            stdin=subprocess.PIPE,  # it exits when this closes, so it cannot outlive us
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=environ,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C and Ctrl-Z
        ) as daemon,
    ):
        yield daemon


def url_of(daemon: subprocess.Popen[bytes], log: Path) -> str:
    """Waits until it serves."""
    assert daemon.stdout
    if url := daemon.stdout.readline().decode().strip():
        return url
    daemon.wait()
    raise UserError(log.read_text(errors="replace").strip() or "cachefixd exited as it started.")
