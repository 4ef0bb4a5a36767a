import os
import signal
import subprocess
from contextlib import contextmanager

from cachefixctl.daemon import client
from tests.app.upstream import USAGE, ask
from tests.support.daemon import CACHEFIXD, PATIENCE_SECONDS, Daemon, write_config


@contextmanager
def private(folder):
    command = [CACHEFIXD, "--private", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, int(process.stdout.readline().rpartition(":")[2])
        finally:
            process.kill()


def test_private_daemons_run_beside_the_service_and_end_with_their_stdin(upstream, home):
    with Daemon() as service, private(home / "a") as (first, port), private(home / "b") as (_, other_port):
        first.send_signal(signal.SIGINT)
        assert ask(port)["usage"] == ask(other_port)["usage"] == USAGE
        assert service.json("status")["pid"] == service.process.pid

        service.ctl("pause")
        ask(port)
        status = client.get("/status", at=home / "a" / "control.sock")
        assert (status["pid"], status["paused"], status["status"]) == (first.pid, True, "ok")

        first.stdin.close()
        assert first.wait(PATIENCE_SECONDS) == 0
        assert ask(other_port)["usage"] == USAGE


def test_a_private_daemon_keeps_the_upstream_that_it_began_with(upstream, home):
    del os.environ["CACHE_FIX_PROXY_UPSTREAM"]
    write_config(f'proxy.upstream = "{upstream.url}/first"')
    with private(home / "a") as (_, port):
        write_config(f'paused = true\nproxy.upstream = "{upstream.url}/second"')
        ask(port)
        assert client.get("/status", at=home / "a" / "control.sock")["paused"]
    assert upstream.seen[-1][1] == "/first/v1/messages"
