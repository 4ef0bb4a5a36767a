"""What systemd and launchd have in common."""

import os
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cachefixctl.claude_code.file_change import FileChange
from cachefixctl.daemon.private import daemon_command
from cachefixctl.term.text import printable
from cachefixd.base.errors import UserError
from cachefixd.proxy.settings import ProxySettings

# Read before the config file is, or by libraries, so they cannot go into that file.
FOLDER_VARIABLES = ("CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")

_EXIT_MARGIN_SECONDS = 15


@dataclass(frozen=True)
class Job:
    """What a service manager is asked to run."""

    command: list[str]
    environment: dict[str, str]
    bind: str
    port: int
    stop_seconds: int

    @classmethod
    def of(cls, proxy: ProxySettings, environ: Mapping[str, str]) -> "Job":
        folders = {name: os.environ.get(name) for name in FOLDER_VARIABLES}
        trust = {name: environ.get(name) for name in TRUST_VARIABLES}
        return cls(
            command=daemon_command(),
            environment={
                name: os.path.abspath(os.path.expanduser(path))
                for name, path in (folders | trust).items()
                if path
            },
            bind=proxy.bind,
            port=proxy.port,
            stop_seconds=int(proxy.drain_seconds) + _EXIT_MARGIN_SECONDS,
        )


class Manager(ABC):
    name: str

    @abstractmethod
    def files(self) -> list[Path]: ...

    @abstractmethod
    def render(self, job: Job) -> list[FileChange]: ...

    @abstractmethod
    def check(self) -> None:
        """Raise UserError unless this user has a service manager to talk to."""

    @abstractmethod
    def running(self) -> bool: ...

    @abstractmethod
    def enabled(self) -> bool:
        """Whether it starts at login."""

    @abstractmethod
    def activate(self, changed: list[Path]) -> None:
        """Take up the files, of which `changed` are new, and start at every login."""

    @abstractmethod
    def remove(self) -> None:
        """Stop, and delete the files."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    @abstractmethod
    def restart(self) -> None: ...

    @abstractmethod
    def log_command(self, lines: int, follow: bool) -> list[str]: ...

    def installed(self) -> bool:
        return any(path.exists() for path in self.files())

    def _delete_files(self) -> None:
        for path in self.files():
            path.unlink(missing_ok=True)


def template(folder: str, name: str) -> bytes:
    """A wheel has the units inside this package; a checkout has them at its top."""
    package = Path(__file__).parent
    root = package / "units" if (package / "units").is_dir() else package.parents[1]
    return (root / folder / name).read_bytes()


def succeeds(*command: str) -> bool:
    try:
        call(*command)
    except UserError:
        return False
    return True


def call(*command: str, advice: str = "See `cachefixctl logs`.") -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise UserError(f"Cannot run {command[0]}: {error.strerror}. {advice}") from error
    if done.returncode:
        reason = printable(" ".join(done.stderr.split())).rstrip(".") or f"exit status {done.returncode}"
        raise UserError(f"`{shlex.join(command)}` failed: {reason}. {advice}")
    return done.stdout


WITHOUT_SERVICE = (
    "Without a service manager, use `cachefixctl run -- claude`,"
    " or keep `cachefixd` running yourself and use `cachefixctl setup --no-service`."
)
