"""The service under launchd: one agent in the user's login session."""

import os
import plistlib
import time
from pathlib import Path

from cachefixctl.claude_code.file_change import FileChange
from cachefixctl.install.manager import WITHOUT_SERVICE, Job, Manager, call, succeeds, template
from cachefixd.base import paths

LABEL = "cachefixd"
_POLL_SECONDS = 0.1


def agent_folder() -> Path:
    return Path.home() / "Library" / "LaunchAgents"


class Launchd(Manager):
    name = "launchd"

    def __init__(self) -> None:
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{LABEL}"
        self._file = agent_folder() / f"{LABEL}.plist"
        self._log = paths.state_dir() / "cachefixd.log"

    def files(self) -> list[Path]:
        return [self._file]

    def render(self, job: Job) -> list[FileChange]:
        agent = plistlib.loads(template("launchd", self._file.name)) | {
            "ProgramArguments": job.command,
            "EnvironmentVariables": job.environment,
            "ExitTimeOut": job.stop_seconds,
            "StandardOutPath": str(self._log),
            "StandardErrorPath": str(self._log),
        }
        return [FileChange.of(self._file, plistlib.dumps(agent))]

    def check(self) -> None:
        call("launchctl", "print", self._domain, advice=f"Log in at the Mac's screen. {WITHOUT_SERVICE}")

    def running(self) -> bool:
        return self._loaded()  # KeepAlive runs whatever is loaded

    def enabled(self) -> bool:
        return self.installed()

    def activate(self, changed: list[Path]) -> None:
        call("launchctl", "enable", self._target)

    def remove(self) -> None:
        self.stop()
        self._delete_files()

    def start(self) -> None:
        if not self._loaded():
            self._log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            call("launchctl", "bootstrap", self._domain, str(self._file))

    def stop(self) -> None:
        if not self._loaded():
            return
        # bootout can return, with an error, while the daemon is still finishing its replies.
        succeeds("launchctl", "bootout", self._target)
        stop_seconds = (
            plistlib.loads(self._file.read_bytes()).get("ExitTimeOut", 0) if self.installed() else 0
        )
        deadline = time.monotonic() + stop_seconds
        while self._loaded():
            if time.monotonic() > deadline:
                call("launchctl", "bootout", self._target)
                return
            time.sleep(_POLL_SECONDS)

    def restart(self) -> None:
        # Not kickstart, which would keep the agent's old definition.
        self.stop()
        self.start()

    def log_command(self, lines: int, follow: bool) -> list[str]:
        return ["tail", "-n", str(lines), *(["-F"] if follow else []), str(self._log)]

    def _loaded(self) -> bool:
        return succeeds("launchctl", "print", self._target)
