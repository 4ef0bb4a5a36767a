import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.app.upstream import USAGE, ask
from tests.support import needs
from tests.support.daemon import CACHEFIXD, PATIENCE_SECONDS, Daemon, wait_until

RESTARTS = 50
# What systemd does for a socket unit: the socket as descriptor 3, and the pid that may take it.
INHERIT = 'exec 3<&0 0</dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$0"'


@contextmanager
def notifications(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(path))
        manager.settimeout(PATIENCE_SECONDS)
        yield iter(lambda: manager.recv(100).decode(), None)


def test_systemd_hears_of_readiness_life_and_stopping(home):
    env = {"NOTIFY_SOCKET": str(home / "notify"), "WATCHDOG_USEC": "100000"}
    with notifications(home / "notify") as messages, Daemon(env=env) as daemon:
        assert "READY=1" in messages
        assert [next(messages), next(messages)] == ["WATCHDOG=1"] * 2
        daemon.process.terminate()
        assert "STOPPING=1" in messages


def test_the_first_request_starts_it_under_socket_activation(upstream):
    needs.program("systemd-socket-activate")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["systemd-socket-activate", "-l", f"127.0.0.1:{port}", *(f"-E{name}" for name in os.environ)]
    # Were the socket not taken over, the daemon would still keep off the usual port.
    with subprocess.Popen([*command, CACHEFIXD, "--port", "0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Listening on" in process.stderr.readline()
            assert ask(port)["usage"] == USAGE
            assert Daemon.ctl("status").stdout.count(f"127.0.0.1:{port}") == 1
            process.terminate()
            assert process.wait(PATIENCE_SECONDS) == 0
        finally:
            process.kill()


def test_restarts_under_load_fail_no_request(upstream, home):
    done = threading.Event()

    def keep_asking(port):
        while not done.wait(0.005):
            assert ask(port)["usage"] == USAGE

    def wait_for_traffic(wanted):
        wait_until(lambda: len(upstream.seen) >= wanted or any(each.done() for each in clients))

    env = os.environ | {"NOTIFY_SOCKET": str(home / "notify"), "CACHE_FIX_PROXY_PORT": "0"}
    with (
        socket.create_server(("127.0.0.1", 0)) as held,
        notifications(home / "notify") as messages,
        ThreadPoolExecutor() as pool,
    ):
        clients = [pool.submit(keep_asking, held.getsockname()[1]) for _ in range(4)]
        try:
            for restart in range(RESTARTS + 1):
                with subprocess.Popen(["sh", "-c", INHERIT, CACHEFIXD], stdin=held, env=env) as process:
                    try:
                        assert "READY=1" in messages
                        wait_for_traffic(len(upstream.seen) + len(clients))
                        if restart == RESTARTS or any(each.done() for each in clients):
                            done.set()
                            for each in clients:
                                each.result()
                        process.terminate()
                        assert process.wait(PATIENCE_SECONDS) == 0
                    finally:
                        process.kill()
        finally:
            done.set()
            held.close()
