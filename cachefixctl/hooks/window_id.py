"""Which window a session runs in: the one thing that `/clear` does not change."""

import os


def current() -> str:
    """Empty under a client too old to tell. The desktop app starts a new process at each `/clear`."""
    if host := os.environ.get("CLAUDE_CODE_HOST_SESSION_ID"):
        return f"host:{host}"
    pid = os.environ.get("CLAUDE_PID", "")
    return f"pid:{pid}" if pid.isdecimal() else ""


def is_terminal(lineage: str) -> bool:
    return lineage.startswith("pid:")


def birth(lineage: str) -> str:
    """When a live terminal's process started, which tells it from a later one of that id. Linux only."""
    try:
        with open(f"/proc/{int(lineage.removeprefix('pid:'))}/stat", "rb") as file:
            status, *fields = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return ""
    return "" if status == b"Z" else fields[18].decode()


def has_exited(lineage: str, born: str) -> bool:
    if born:
        return birth(lineage) != born
    try:
        os.kill(int(lineage.removeprefix("pid:")), 0)
    except (ProcessLookupError, PermissionError, OverflowError):
        # Another user's process cannot be the client that wrote our state.
        return True
    return False


def whereabouts(project: str, transcript: str) -> dict[str, str]:
    """The part of a session's record that says where it runs."""
    lineage = current()
    base_url = os.environ.get("ANTHROPIC_BASE_URL", "")
    return {
        "project": project,
        "transcript": transcript,
        "route": "proxy" if base_url and "//api.anthropic.com" not in base_url else "direct",
        "lineage": lineage,
        "process_birth": birth(lineage),
    }
