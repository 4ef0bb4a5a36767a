"""The recipe of docs/gateways.md, read from that page, between a made-up host and a made-up container."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.client import namespace
from tests.support import needs
from tests.support.daemon import CACHEFIXD, wait_until
from tests.support.traffic import upstream

PAGE = (Path(__file__).parents[2] / "docs/gateways.md").read_text().partition("## Containers")[2]
ALLOW_NAME, BIND_ALL = re.findall(r"cachefixctl config set .*", PAGE)
BRIDGE, PORT = re.search(r"ListenStream=(.*):(\d+)", PAGE).groups()
URL = re.search(r"-e ANTHROPIC_BASE_URL=(\S+)", PAGE)[1]


class Namespace:
    """A network of its own, which lasts as long as `stack`."""

    def __init__(self, stack, within=()):
        self._stack = stack
        self.enter = list(within)
        command = ["sh", "-c", "ip link set lo up && echo up && exec cat"]
        holder = self.start(*(["unshare", "--net", *command] if within else namespace.enclosed(command)))
        assert holder.stdout.readline() == "up\n"
        self.pid = holder.pid
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self.enter = ["nsenter", "--target", str(self.pid), "--net", *user]

    def start(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self._stack.enter_context(subprocess.Popen([*self.enter, *command], **pipes))
        self._stack.callback(process.kill)
        return process

    def run(self, script):
        return subprocess.run([*self.enter, "sh", "-ec", script], capture_output=True, text=True)

    def post(self, url, options=""):
        return self.run(f"curl -sS --max-time 30 {options} -d {{}} {url}/v1/messages").stdout


@pytest.fixture
def machines():
    if reason := namespace.unavailable():
        needs.lacking(reason)
    if not all(map(shutil.which, ["nsenter", "curl"])):
        needs.lacking("needs nsenter and curl")
    with ExitStack() as stack:
        host = Namespace(stack)
        container = Namespace(stack, within=host.enter)
        made = host.run(f"ip link add name bridge0 type veth peer name eth0 netns {container.pid}")
        if made.returncode:
            needs.lacking(f"cannot join two namespaces: {made.stderr.strip()}")
        host.run(f"ip address add {BRIDGE}/16 dev bridge0; ip link set bridge0 up").check_returncode()
        container.run(f"ip address add {BRIDGE}0/16 dev eth0; ip link set eth0 up").check_returncode()
        port = int(host.start(sys.executable, upstream.__file__).stdout.readline())
        os.environ["CACHE_FIX_PROXY_UPSTREAM"] = f"http://127.0.0.1:{port}"
        yield host, container


@pytest.mark.parametrize("form", ["socket unit", "bind"])
def test_a_container_reaches_the_daemon(machines, form):
    host, container = machines
    if form == "bind":
        host.run(BIND_ALL).check_returncode()
        host.start(CACHEFIXD)
    elif shutil.which("systemd-socket-activate"):
        sockets = ["-l", f"127.0.0.1:{PORT}", "-l", f"{BRIDGE}:{PORT}"]
        host.start("systemd-socket-activate", *sockets, *(f"-E{name}" for name in os.environ), CACHEFIXD)
    else:
        needs.lacking("needs systemd-socket-activate")
    wait_until(lambda: "message_stop" in host.post(f"http://127.0.0.1:{PORT}"), "the daemon")

    add_host = f"--resolve {urlsplit(URL).netloc}:{BRIDGE}"
    assert container.post(f"http://127.0.0.1:{PORT}") == ""
    assert "message_stop" in container.post(f"http://{BRIDGE}:{PORT}")
    assert "proxy.allowed_hosts" in container.post(URL, add_host)
    host.run(ALLOW_NAME).check_returncode()
    assert "message_stop" in container.post(URL, add_host)
