"""The simulator behind a connection that breaks where it is told to."""

import socket
import struct
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.client import parse_headers
from socketserver import StreamRequestHandler, ThreadingTCPServer

from cachefixctl.simulator import wire
from cachefixctl.simulator.blocks import encode

STAGES = ("upload", "no answer", "in the head", "after the head", "in the body", "before the end")
FAULTS = ("reset", "close", "stall", "garbage")


class _Handler(StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while self.rfile.readline() and self.answer(parse_headers(self.rfile)):
                pass

    def answer(self, headers):
        planned = self.server.plans[headers["x-claude-code-session-id"]]
        stage, fault = (planned.pop(0) if planned else None) or (None, None)
        if stage != "upload":
            exchange = self.server.api.messages(self.rfile.read(int(headers["content-length"])), headers)
            pieces = wire.events(exchange.response) if exchange.streamed else [encode(exchange.response)]
            kind = b"text/event-stream" if exchange.streamed else b"application/json"
            head = b"HTTP/1.1 %d X\r\ncontent-type: %b\r\n" % (exchange.status, kind)
            head += b"transfer-encoding: chunked\r\n\r\n"
            chunks = [b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces]
            whole = b"".join([head, *chunks, b"0\r\n\r\n"])
            ends = (0, 20, len(head), len(head + chunks[0]) - 9, len(whole) - 5)
            self.wfile.write(whole[: dict(zip(STAGES[1:], ends, strict=True)).get(stage)])
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        elif fault == "garbage":
            self.wfile.write(b"\0\xff not HTTP\r\n\r\n" * 9)
        if fault in ("stall", "garbage"):
            self.rfile.read()
        return not fault


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def faulty_upstream(api):
    """`plans[session id]` lists, for that session's next requests, None or a stage and a fault."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.api, server.plans = api, defaultdict(list)
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
