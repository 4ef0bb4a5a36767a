import json
import signal
import subprocess

import pytest

from cachefixctl.daemon import client
from cachefixd import __version__
from cachefixd.base import paths
from cachefixd.base.errors import UserError
from tests.app.upstream import ask, begun
from tests.support import needs
from tests.support.daemon import Daemon


def test_health_is_ours_and_control_is_not_on_the_port(upstream):
    with Daemon() as daemon:
        instance = client.get("/status")["instance"]
        health = ask(daemon.port, "/health", method="GET")
        assert health == {
            "status": "ok",
            "service": "cachefixd",
            "version": __version__,
            "instance": instance,
        }
        assert upstream.seen == []
        with begun(daemon.port, "/pause"):
            assert upstream.seen[0][1] == "/pause"
        assert client.get("/status")["paused"] is False


def test_posts_change_the_file_and_the_daemon():
    with Daemon():
        assert client.post("/pause")["settings"]["paused"] is True
        assert client.post("/extensions/usage-log/enable")["settings"]["extensions"]["usage-log"]["enabled"]
        assert "[extensions.usage-log]" in paths.config_file().read_text()
        assert not client.post("/extensions/usage-log/disable")["settings"]["extensions"]["usage-log"][
            "enabled"
        ]
        assert client.post("/resume")["settings"]["paused"] is False
        with pytest.raises(UserError, match="Did you mean usage-log"):
            client.post("/extensions/usagelog/enable")
        with pytest.raises(UserError, match="no route GET /pause"):
            client.get("/pause")


def test_curl_is_a_client():
    needs.program("curl")
    with Daemon() as daemon:
        command = ["curl", "-sf", "--unix-socket", paths.control_socket(), "http://localhost/status"]
        assert json.loads(subprocess.check_output(command))["url"] == daemon.url


def test_a_probe_sends_no_credential(upstream):
    with Daemon(upstream.url + "/base"):
        probe = client.post("/probe")
    [(method, path, headers)] = upstream.seen
    assert (probe["reachable"], probe["status"], method, path) == (True, 200, "HEAD", "/base/api/hello")
    assert {name.lower() for name in headers} == {"host", "user-agent"}


def test_a_probe_names_a_dead_upstream_and_a_loop():
    with Daemon() as daemon:
        probe = client.post("/probe")
        assert not probe["reachable"]
        assert "cannot connect" in probe["error"]
        daemon.env["CACHE_FIX_PROXY_UPSTREAM"] = daemon.url
        daemon.kill_and_restart()
        assert "leads back" in client.post("/probe")["error"]


def test_a_frozen_daemon_is_not_taken_for_a_stopped_one():
    with Daemon() as daemon:
        daemon.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(client.DaemonSilent):
                client.get("/status", timeout=0.1)
        finally:
            daemon.process.send_signal(signal.SIGCONT)


def test_status_finds_a_journal_that_lost_its_contents_without_another_call(upstream):
    with Daemon() as daemon:
        ask(daemon.port, headers={"x-claude-code-session-id": "s1"})
        daemon.ctl("why")  # which waits until the call is stored
        assert "lost its contents" not in daemon.ctl("status").stdout
        (paths.state_dir() / "journal.sqlite3").write_bytes(b"")
        assert "The journal lost its contents" in daemon.ctl("status").stdout
