"""A disk that is really full, or read-only: a small tmpfs in a mount namespace."""

import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

from cachefixd.base import paths
from tests.faults.support import (
    FORGETFUL,
    assert_state_whole,
    edited_chat,
    journal_fault,
    other_warnings,
    pointers,
    settle,
)
from tests.support import needs
from tests.support.daemon import Daemon, wait_until

ENCLOSED = "CACHEFIX_TEST_MOUNTS"
INSIDE = ENCLOSED in os.environ
UNSHARE = ["unshare", "--mount", "--map-root-user"]


def test_in_a_mount_namespace(home):
    trial = subprocess.run(["env", *UNSHARE, "mount", "-t", "tmpfs", "none", home], capture_output=True)
    if trial.returncode:
        needs.lacking(f"cannot mount a tmpfs in a namespace: {trial.stderr.decode().strip()}")
    command = [*UNSHARE, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(command, env=os.environ | {ENCLOSED: "1"}, capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def mount(self, options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", self.folder], check=True)

    def fill(self):
        with pytest.raises(OSError) as refusal, open(self.folder / "filler", "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert refusal.value.errno == errno.ENOSPC

    def lock(self):
        self.mount("remount,ro")

    def restore(self):
        self.mount("remount,rw")
        (self.folder / "filler").unlink(missing_ok=True)


@pytest.fixture
def disk(home):
    disk = Disk(home / "disk")
    disk.folder.mkdir()
    disk.mount("size=8m")
    os.environ.update(XDG_STATE_HOME=str(disk.folder), CLAUDE_CONFIG_DIR=str(disk.folder / "claude"))
    yield disk
    subprocess.run(["umount", "--lazy", disk.folder], check=True)
    shutil.rmtree(paths.spare_control_socket().parent, ignore_errors=True)


@pytest.mark.parametrize(
    "when", ["full while running", "full after a kill", "full after a stop", "read-only"]
)
def test_new_edits_pause_and_old_ones_are_replayed(api, server, disk, when):
    with Daemon(server.url, config=FORGETFUL + "[extensions.usage-log]\nenabled = true") as daemon:
        chats = [edited_chat(daemon) for _ in range(2)]
        settle()
        if when == "full while running":
            disk.fill()
        else:
            daemon.kill() if when == "full after a kill" else daemon.stop()
            disk.lock() if when == "read-only" else disk.fill()
            daemon.start()
        for chat in chats * 2:
            chat.ask("Task 2: a.py")
            assert pointers(api) == 1
        assert "journal" in daemon.ctl("status", check=False).stdout
        for path in (paths.claude_dir() / "quota-status").rglob("*.json"):
            assert json.loads(path.read_text())["cache"]

        disk.restore()
        chats[0].ask("Task 3")
        wait_until(lambda: not journal_fault())
        for chat in chats:
            chat.ask("Task 4: a.py")
            assert pointers(api) == 2
        settle()
        assert other_warnings(daemon) == []
        assert all(json.loads(line) for line in (paths.claude_dir() / "usage.jsonl").read_text().splitlines())
        assert_state_whole()
    assert not api.misses


# One starts the namespace, and the other runs in it.
test_in_a_mount_namespace.__test__ = not INSIDE
test_new_edits_pause_and_old_ones_are_replayed.__test__ = INSIDE
