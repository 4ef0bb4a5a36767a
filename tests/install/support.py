import json
import random
import socket
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from click.testing import CliRunner

from cachefixctl.claude_code.settings import settings_path
from cachefixctl.cli import cli


def ctl(*arguments, answer="", status=0):
    """Run a command in this process, and return all that it printed."""
    result = CliRunner().invoke(cli, arguments, input=answer, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def write_settings(content, path=None):
    path = path or settings_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, indent=2).encode())
    return path


def read_settings(path=None):
    return json.loads((path or settings_path()).read_bytes())


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def free_port():
    """Below the range that the kernel hands out, so that no server of the test gets it meanwhile."""
    while True:
        port = random.randrange(20_000, 30_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return json.load(response)


@contextmanager
def web_server(answer=None, port=0):
    """Answers every request with `answer`, or else with its path. It has `url`, and `seen` paths."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.seen.append(self.path)
            self.send_response(200)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(json.dumps(answer or {"path": self.path}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


NODE_HEALTH = {"status": "ok", "version": "4.4.0", "forward_proxy": False}
