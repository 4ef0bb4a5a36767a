"""The ways in which a notice reaches the user. No shell is involved, so its text is never run."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from cachefixd.accounting.notices import Notice

TITLE = "cachefix"
TIMEOUT_SECONDS = 8  # twice this is within the command line's patience


def show_on_desktop(notice: Notice) -> None:
    """Raises OSError, as does `run_command`."""
    _run(desktop_command(notice.message, sys.platform), b"", {})


def desktop_command(message: str, platform: str) -> list[str]:
    if platform == "darwin":
        # The message is an argument of the script, not a part of it.
        script = ("on run argv", f'display notification (item 1 of argv) with title "{TITLE}"', "end run")
        return ["osascript", *(word for line in script for word in ("-e", line)), "--", message]
    as_markup = message.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return ["notify-send", f"--app-name={TITLE}", "--", TITLE, as_markup]


def run_command(command: Sequence[str], notice: Notice) -> None:
    variables = {"CACHEFIX_ALERT_KIND": notice.kind, "CACHEFIX_ALERT_MESSAGE": notice.message}
    document = msgspec.json.encode({"version": 1, **msgspec.structs.asdict(notice)})
    _run([os.path.expanduser(command[0]), *command[1:]], document + b"\n", variables)


def _run(argv: list[str], given: bytes, variables: dict[str, str]) -> None:
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables,
            start_new_session=True,  # so that a timeout can end its children too
        )
    except (OSError, ValueError) as error:
        raise OSError(f"cannot run {argv[0]} ({getattr(error, 'strerror', error)})") from error
    with process:
        try:
            process.communicate(given, TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            raise OSError(f"{argv[0]} was ended after {TIMEOUT_SECONDS} s") from None
    if process.returncode:
        raise OSError(f"{argv[0]} exited with {process.returncode}")
