"""Reading files that something else may have put in our way."""

from __future__ import annotations

import os
import stat


def is_plain_name(name: str) -> bool:
    """Whether an id from outside is safe in a file's name."""
    return len(name) <= 128 and name.isascii() and name.replace("-", "").replace("_", "").isalnum()


def handoff_name(session: str) -> str:
    return f"handoff-{session[:8].lower()}.md"


def open_regular(path: str, flags: int) -> int:
    """An opener for `open` that refuses a pipe or a device, where a read could wait for ever."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o600)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{path} is not a regular file")
    return descriptor


def read(path: str) -> bytes:
    with open(path, "rb", opener=open_regular) as file:
        return file.read()
