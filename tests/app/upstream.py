"""A small upstream for tests of the daemon as a process, and a client to call it through one."""

import http.client
import json
import os
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.daemon import PATIENCE_SECONDS

USAGE = {
    "input_tokens": 10,
    "output_tokens": 50,
    "cache_read_input_tokens": 9000,
    "cache_creation_input_tokens": 990,
}
QUESTION = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}


def quota(five_hour=0.42, status="allowed"):
    """The headers that a subscriber gets."""
    values = {
        "status": status,
        "5h-utilization": five_hour,
        "5h-reset": int(time.time()) + 7500,
        "5h-surpassed-threshold": 0.9 if five_hour >= 0.9 else None,
        "7d-utilization": 0.1,
        "7d-reset": int(time.time()) + 300_000,
    }
    return {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in values.items() if value}


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._begin(0)

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = {
            "type": "message",
            "model": asked["model"],
            "role": "assistant",
            "content": [],
            "usage": USAGE,
        }
        body = json.dumps(reply).encode()
        self._begin(len(body))
        if self.path.endswith("/held"):
            self.server.release.wait(PATIENCE_SECONDS)
        self.wfile.write(body)

    def _begin(self, length):
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        self.send_response(200)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": length,
            **self.server.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Tests cut connections on purpose."""


@contextmanager
def serving():
    """The body of a reply to `/held` waits for `release`. `headers` are added to every reply."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.seen, server.headers, server.release = [], {}, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()


@pytest.fixture
def upstream(home):
    with serving() as server:
        os.environ["CACHE_FIX_PROXY_UPSTREAM"] = server.url
        yield server


@contextmanager
def begun(port, path="/v1/messages", method="POST", question=QUESTION, headers=()):
    """A response whose headers have arrived."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        body = json.dumps(question) if method == "POST" else None
        usual = {"Content-Type": "application/json", "x-api-key": "sk-ant-api03-made-up"}
        connection.request(method, path, body, usual | dict(headers))
        with connection.getresponse() as response:
            yield response


def ask(port, path="/v1/messages", **options):
    with begun(port, path, **options) as response:
        assert response.status == 200, response.read()
        return json.load(response)
