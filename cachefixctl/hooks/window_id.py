"""Which window a session runs in: the one thing that `/clear` does not change."""

import os


def current() -> str:
    """`pid:N` in a terminal, or empty under a client too old to say.

    The desktop app starts a new process at each `/clear`, so there it is `host:` and the app's own id.
    """
    if host := os.environ.get("CLAUDE_CODE_HOST_SESSION_ID"):
        return f"host:{host}"
    pid = os.environ.get("CLAUDE_PID", "")
    return f"pid:{pid}" if pid.isdecimal() else ""


def is_terminal(window: str) -> bool:
    return window.startswith("pid:")


def start_time(window: str) -> str:
    """When a terminal's process started, to tell it from a later one with the same pid. Linux only."""
    try:
        with open(f"/proc/{int(window.removeprefix('pid:'))}/stat", "rb") as file:
            status, *fields = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return ""
    return "" if status == b"Z" else fields[18].decode()


def has_exited(window: str, started: str) -> bool:
    if started:
        return start_time(window) != started
    try:
        os.kill(int(window.removeprefix("pid:")), 0)
    except (ProcessLookupError, PermissionError, OverflowError):
        # Another user's process cannot be the client that wrote our state.
        return True
    return False


def session_location(project: str, transcript: str) -> dict[str, str]:
    """The part of a session's record that says where it runs."""
    window = current()
    return {
        "project": project,
        "transcript": transcript,
        "lineage": window,
        "process_birth": start_time(window),
    }
