import http.client
import json
import signal
import subprocess

import pytest

from cachefixd.base import paths
from tests.app.upstream import USAGE, ask, begun
from tests.support.daemon import CACHEFIXD, PATIENCE_SECONDS, Daemon


def test_sigterm_keeps_serving_until_nothing_is_in_flight(upstream):
    with Daemon() as daemon, begun(daemon.port, "/held") as held:
        daemon.process.terminate()
        daemon.wait_for_log("Stopping once")
        assert ask(daemon.port)["usage"] == USAGE
        assert daemon.json("status")["status"] == "stopping"
        upstream.release.set()
        assert json.load(held)["usage"] == USAGE
        assert daemon.process.wait(PATIENCE_SECONDS) == 0
    assert not paths.control_socket().exists()


@pytest.mark.parametrize("bound", ["a second signal", "drain_seconds"])
def test_a_drain_is_bounded_and_the_cut_reply_does_not_look_whole(upstream, bound):
    config = "proxy.drain_seconds = 0.1" if bound == "drain_seconds" else ""
    with Daemon(config=config) as daemon, begun(daemon.port, "/held") as held:
        daemon.process.terminate()
        daemon.wait_for_log("Stopping once")
        if bound == "a second signal":
            daemon.process.terminate()
        assert daemon.process.wait(PATIENCE_SECONDS / 2) == 0
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            held.read()
        assert "Cutting off 1" in daemon.stderr


def test_a_second_instance_is_refused_and_a_killed_one_leaves_no_obstacle(upstream):
    with Daemon() as daemon:
        second = subprocess.run(
            [CACHEFIXD, "--port", "0"], capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert second.returncode == 1
        assert "already running" in second.stderr
        assert "Traceback" not in second.stderr
        assert daemon.json("status")["pid"] == daemon.process.pid

        daemon.kill()
        assert "not running" in daemon.ctl("stats", check=False).stderr
        daemon.start()
        assert daemon.json("status")["pid"] == daemon.process.pid
        daemon.process.send_signal(signal.SIGINT)
        assert daemon.process.wait(PATIENCE_SECONDS) == 0
