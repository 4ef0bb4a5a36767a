"""The real client draws our status line, with the daemon and without."""

import re
import shlex
from contextlib import nullcontext

import pytest

from cachefixctl.hooks import catalog
from tests.client.terminal import interactive
from tests.support.daemon import Daemon, wait_until


@pytest.mark.parametrize("through_daemon", [False, True])
def test_the_days_dollars_reach_the_screen_and_equal_the_only_sessions(client, server, through_daemon):
    def agree():
        drawn = re.sub(r"\x1b\[[\d;?]*\w|\s", "", (client.home / "client.screen").read_text(errors="replace"))
        return "today$" in drawn and re.search(r"session (\$[\d.]+)[|\s]+today \1\s", shown.read_text())

    shown = client.home / "shown"
    shown.touch()
    command = f"{shlex.join(catalog.statusline_argv())} | tee -a {shown}"
    client.configure(statusLine={"type": "command", "command": command, "refreshInterval": 1})
    with Daemon(server.url) if through_daemon else nullcontext() as daemon:
        if daemon:
            client.env["ANTHROPIC_BASE_URL"] = daemon.url
        with interactive(client, "Say hello"):
            wait_until(agree, "today's dollars")
