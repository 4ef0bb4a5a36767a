"""What must never stop traffic."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress

import pytest

from cachefixctl.daemon import client
from cachefixd.base import paths
from tests.app.upstream import USAGE, ask, begun
from tests.support.daemon import CACHEFIXD, PATIENCE_SECONDS, Daemon, wait_until


def port_once_up():
    with suppress(client.DaemonDown):
        return int(client.get("/status")["url"].rpartition(":")[2])


@pytest.mark.parametrize("stderr", ["closed", "without a reader", "full"])
def test_a_useless_stderr(upstream, stderr):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if stderr == "without a reader":
            ours.close()
        elif stderr == "full":
            with suppress(BlockingIOError):
                while True:
                    theirs.send(b"x" * 512, socket.MSG_DONTWAIT)
        script = 'exec "$0" --port 0' + (" <&- >&- 2>&-" if stderr == "closed" else "")
        with subprocess.Popen(["sh", "-c", script, CACHEFIXD], stderr=theirs) as process:
            try:
                port = wait_until(port_once_up)
                with begun(port, headers={"Origin": "http://page.example"}) as logged:
                    assert logged.status != 200
                assert ask(port)["usage"] == USAGE
                process.terminate()
                assert process.wait(PATIENCE_SECONDS) == 0
            finally:
                process.kill()


@pytest.mark.parametrize("state", ["a-file/state", "long" * 30])
def test_a_state_folder_that_cannot_hold_the_socket(upstream, home, state):
    (home / "a-file").touch()
    os.environ["XDG_STATE_HOME"] = str(home / state)
    try:
        with Daemon() as daemon:
            assert ask(daemon.port)["usage"] == USAGE
            assert daemon.json("status")["pid"] == daemon.process.pid
            if state.startswith("a-file"):
                assert "a-file" in daemon.ctl("status", check=False).stdout
            with pytest.raises(AssertionError, match="already running"):
                Daemon().start()
    finally:
        shutil.rmtree(paths.spare_control_socket().parent)


def test_no_control_socket_at_all(upstream):
    paths.control_socket().mkdir(parents=True)
    paths.spare_control_socket().parent.touch()
    try:
        with Daemon() as daemon:
            assert ask(daemon.port)["usage"] == USAGE
            assert "control socket" in daemon.stderr
    finally:
        paths.spare_control_socket().parent.unlink()


def test_state_is_owner_only_whatever_the_umask(upstream):
    outer = os.umask(0)
    try:
        paths.state_dir().mkdir(parents=True)
        with Daemon(config="debug = true") as daemon:
            ask(daemon.port)
            wait_until(lambda: client.get("/stats")["telemetry"]["totals"]["calls"])
            found = [paths.state_dir(), *paths.state_dir().rglob("*")]
            assert paths.control_socket() in found
            assert [each.name for each in found if each.stat().st_mode & 0o077] == []
            daemon.wait_for_log("POST /v1/messages: 200")
            assert "sk-ant" not in daemon.stderr
    finally:
        os.umask(outer)
