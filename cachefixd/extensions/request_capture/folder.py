"""The folder of captures: a file for each call, named so that they sort by time."""

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cachefixd.base.files import write_atomically
from cachefixd.prompt.rawjson import Buffer

# The folder may be the user's own, so nothing else in it is counted or deleted. A name with a leading dot
# and a suffix is the temporary file of a writer that was killed.
_OURS = re.compile(r"\.?(\d{8}T\d{6}\.\d{6}Z-\w+\.json)(\.\w{8}|\.[0-9a-f]{12})?")


def locate(state_dir: Path, setting: str | None) -> Path:
    """A service has no working folder of the user's, so a relative path starts in the state folder."""
    return state_dir / Path(setting or "captures").expanduser()


def add(folder: Path, time: float, conversation: str | None, data: list[Buffer], limit: float) -> int:
    """Deletes the oldest captures until `data` fits within `limit` bytes, and says how many."""
    captures = _captures(folder)
    excess = sum(size for _, size, _ in captures) + sum(map(len, data)) - limit
    deleted = 0
    for _, size, path in captures:
        if excess <= 0:
            break
        Path(path).unlink(missing_ok=True)
        excess, deleted = excess - size, deleted + 1
    name = f"{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%M%S.%fZ}-{conversation or 'unknown'}.json"
    write_atomically(folder / name, *data)
    return deleted


def _captures(folder: Path) -> list[tuple[str, int, str]]:
    """Oldest first. Read afresh each time, since other daemons and the user may change the folder."""
    captures = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if name := _OURS.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    captures.append((name[1], entry.stat().st_size, entry.path))
    return sorted(captures)
