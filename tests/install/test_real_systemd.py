"""The service under a real `systemd --user`, in namespaces that keep it away from the machine's own."""

import os
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

from cachefixctl.daemon import client
from tests.install.support import fetch, web_server
from tests.support import needs
from tests.support.daemon import ctl, wait_until

THROW_AWAY_UID = "61234"
NAMESPACES = ["unshare", "--mount", "--pid", "--net", "--cgroup", "--fork", "--mount-proc", "--kill-child"]
NOT_ALLOWED = 77


def test_the_service_from_set_up_to_undo(home):
    needs.lacking(not Path("/lib/systemd/systemd").exists() and "systemd is not installed")
    needs.lacking(os.geteuid() != 0 and "a throw-away user needs root")
    trial = subprocess.run([*NAMESPACES, "true"], capture_output=True, text=True)
    needs.lacking(trial.returncode and trial.stderr)
    session = ["sh", Path(__file__).with_name("user_session.sh"), THROW_AWAY_UID]
    done = subprocess.run(
        [*NAMESPACES, *session, install_for_any_user(home / "venv"), "-B", "-m", __name__],
        env={"HOME": str(home), "PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "LANG": "C.UTF-8"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    needs.lacking(done.returncode == NOT_ALLOWED and done.stderr)
    assert done.returncode == 0, done.stdout + done.stderr


def install_for_any_user(folder):
    """Our packages on the system's Python, because the tests' own may be in a folder that is private."""
    python = needs.program(f"/usr/bin/python3.{sys.version_info.minor}")
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    (folder / "bin/cachefixctl").write_text(f'#!/bin/sh\nexec {folder}/bin/python -m cachefixctl "$@"\n')
    (folder / "bin/cachefixctl").chmod(0o755)
    return folder / "bin/python"


def systemctl(*arguments):
    return subprocess.run(["systemctl", "--user", *arguments], capture_output=True, text=True).stdout.strip()


def inside_the_session():
    os.chdir(Path.home())
    wait_until(lambda: systemctl("is-active", "default.target") == "active", "systemd")
    url = "http://127.0.0.1:9801"
    with web_server() as gateway:
        os.environ.update(ANTHROPIC_BASE_URL=gateway.url, CLAUDE_CONFIG_DIR=f"{Path.home()}/50% $it's")
        assert "runs under systemd" in ctl("setup", "--yes").stdout
        assert systemctl("is-enabled", "cachefixd.service", "cachefixd.socket").split() == ["enabled"] * 2
        assert ctl("doctor").stdout.startswith("No faults.")
        first = client.process().pid
        assert str(first) == systemctl("show", "--value", "--property=MainPID", "cachefixd.service")
        given = Path(f"/proc/{first}/environ").read_text().split("\0")
        assert f"CLAUDE_CONFIG_DIR={os.environ['CLAUDE_CONFIG_DIR']}" in given

        # The socket unit holds the port, so a request waits for the new daemon and is not refused.
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{first}").exists())
        assert fetch(f"{url}/v1/models") == {"path": "/v1/models"}
        second = client.process().pid
        ctl("service", "restart")
        assert len({first, second, client.process().pid}) == 3

        ctl("service", "stop")
        assert systemctl("is-active", "cachefixd.service", "cachefixd.socket").split() == ["inactive"] * 2
        ctl("service", "start")
        assert fetch(f"{url}/v1/models") == {"path": "/v1/models"}
        ctl("setup", "--undo", "--yes")
    assert systemctl("is-active", "cachefixd.service", "cachefixd.socket").split() == ["inactive"] * 2
    assert not list(Path.home().glob(".config/systemd/**/cachefixd*"))


if __name__ == "__main__":
    inside_the_session()
