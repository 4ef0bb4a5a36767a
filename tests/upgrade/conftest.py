"""Unpacks a home folder that release 0.1.0 used. The archive is never made again.

Everything in it is made up. `home/` holds the files as that release left them, with placeholders for paths
and ports. `record.json` holds what that release sent and reported:

conversations    for each, its `headers`, its `last` request and the `next` one, as `asked` and as `sent`
claude_settings  Claude Code's settings.json before `setup`
session          the session whose Stop hook has already asked for a handoff
ledger, cost     those commands' reports; one of the ledger's two transcripts has been deleted
ping_day         the day on which keep-alive spent $1.25
"""

import hashlib
import json
import os
import sys
import tarfile
from pathlib import Path

import pytest

import cachefixd
from cachefixctl.simulator import Simulator, serve
from cachefixctl.simulator.conversation import reader
from tests.install.support import free_port


@pytest.fixture
def api():
    return Simulator(reader)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def record(home, api, port, monkeypatch):
    """Fills the home folder, and gives `record.json`."""
    del os.environ["CACHE_FIX_PROXY_UPSTREAM"]  # the settings file names the upstream
    with serve(api) as server, tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        values = {
            "@HOME@": str(home),
            "@PYTHON@": sys.executable,
            "@PACKAGES@": str(Path(cachefixd.__file__).parents[1]),
            "@PROJECTS@": hashlib.sha256(bytes(home / ".claude")).hexdigest()[:16],
            "@UPSTREAM@": server.url,
            "@PORT@": str(port),
        }

        def filled(text):
            for placeholder, value in values.items():
                text = text.replace(placeholder, value)
            return text

        for member in archive:
            if member.name.startswith("home/"):
                path = home / filled(member.name.removeprefix("home/"))
                if member.isdir():
                    path.mkdir(member.mode)
                else:
                    data = archive.extractfile(member).read()
                    path.touch(member.mode)
                    path.write_bytes(data if ".sqlite" in path.name else filled(data.decode()).encode())
        monkeypatch.chdir(home / "project")
        yield json.loads(filled(archive.extractfile("record.json").read().decode()))
