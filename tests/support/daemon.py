"""The installed `cachefixd` and `cachefixctl`, as real processes. Use them inside `isolated()`.

with Daemon(upstream.url, config="[extensions.read-dedupe]\\nenabled = true") as daemon:
    post(daemon.url + "/v1/messages", ...)
    daemon.ctl("disable", "read-dedupe")
    daemon.kill_and_restart()
    assert daemon.json("status")["paused"] is False
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cachefixd.base import paths

CACHEFIXD = str(Path(sys.executable).with_name("cachefixd"))
CACHEFIXCTL = str(Path(sys.executable).with_name("cachefixctl"))
PATIENCE_SECONDS = 30  # only a failing test waits this long


def wait_until(condition, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def write_config(text):
    path = paths.config_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def ctl(*arguments, check=True, env=None):
    """Run `cachefixctl`, and return the finished process."""
    done = subprocess.run(
        [CACHEFIXCTL, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=PATIENCE_SECONDS,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class Daemon:
    """`env` adds variables for the daemon alone, and a value of None removes one."""

    ctl = staticmethod(ctl)

    def __init__(self, upstream=None, *, env=None, config=None, port=0):
        assert Path.home().is_relative_to(Path("/tmp").resolve()), "run it inside isolated()"
        self.env = ({"CACHE_FIX_PROXY_UPSTREAM": upstream} if upstream else {}) | (env or {})
        self.port = port
        self.process = None
        descriptor, name = tempfile.mkstemp(prefix="cachefixd", suffix=".log", dir=os.environ["TMPDIR"])
        os.close(descriptor)
        self._log = Path(name)
        if config is not None:
            write_config(config)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        try:
            self.stop(force=True)
        finally:
            self.kill()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def stderr(self):
        """All that it has logged, across restarts. Each line starts with the time."""
        return self._log.read_text()

    def start(self):
        """Returns once it serves. A later start takes the same port."""
        already = len(self.stderr)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [CACHEFIXD, "--port", str(self.port)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={name: value for name, value in (os.environ | self.env).items() if value is not None},
            )

        def listening():
            assert self.process.poll() is None, f"cachefixd exited:\n{self.stderr[already:]}"
            return re.search(r"listening on http://\S+:(\d+)", self.stderr[already:])

        try:
            self.port = int(wait_until(listening, "cachefixd to start")[1])
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self, force=False):
        """SIGTERM, then its exit code. `force` adds the second signal, which cuts what is in flight."""
        self.process.terminate()
        if force:
            self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE_SECONDS)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def kill_and_restart(self):
        self.kill()
        self.start()

    def json(self, *arguments):
        """The report of a `cachefixctl` command, whatever its exit code."""
        return json.loads(ctl(*arguments, "--json", check=False).stdout)

    def wait_for_log(self, text):
        wait_until(lambda: text in self.stderr, f"{text!r} in the log")
