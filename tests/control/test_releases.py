"""After an upgrade or a downgrade, the command line meets a daemon of another release."""

import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from cachefixctl.daemon import client
from cachefixd.base import paths
from tests.support.daemon import ctl

RELEASED = Path(__file__).with_name("replies-0.1.json")


@pytest.fixture
def replies():
    """What the first release answered on each route, served on the control socket."""
    by_path = json.loads(RELEASED.read_text())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(by_path[self.path]).encode())

    paths.state_dir().mkdir(parents=True, exist_ok=True)
    with socketserver.UnixStreamServer(str(paths.control_socket()), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield by_path
        server.shutdown()


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("command", ["status", "stats", "extensions"])
def test_json_keeps_every_key_and_value_that_the_first_release_gave(replies, command):
    assert holds(json.loads(ctl(command, "--json").stdout), replies[f"/{command}"])


def test_top_reads_the_first_release(replies):
    shown = json.loads(ctl("top", "--json").stdout)
    assert replies["/why"]["misses"] and replies["/conversations"]
    assert holds(shown, {name: replies[f"/{name}"] for name in ("status", "conversations", "why")})


def test_a_field_from_a_newer_daemon_is_ignored(replies):
    replies["/status"] |= {"version": "99.0", "novelty": [1]}
    assert "cachefixd 99.0 is running" in ctl("status").stdout


def test_a_reply_of_another_shape_asks_for_a_restart_and_does_not_prevent_one(replies):
    replies["/status"]["telemetry"] = []
    done = ctl("status", check=False)
    assert done.returncode == 1
    assert "Restart it with `cachefixctl service restart`" in done.stderr
    assert client.process().pid == replies["/status"]["pid"]
