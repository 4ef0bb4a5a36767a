"""The receipt: what we changed in the user's files, kept so that it can be undone."""

from pathlib import Path
from typing import Any, Literal

import msgspec

from cachefixctl.claude_code.file_change import FileChange, read_receipt
from cachefixctl.claude_code.routing import BASE_URL
from cachefixd.base import folders, paths


class Change(msgspec.Struct):
    """None stands for a key that is not there."""

    before: Any
    after: Any


class Entry(msgspec.Struct):
    """One hook, with the event and the matcher under which it stands."""

    event: str
    group: dict[str, Any]


class FileRecord(msgspec.Struct):
    existed: bool
    env: dict[str, Change] = {}
    displaced: list[Entry] = []  # other people's hooks that ours replaced
    claude_dir: str | None = None  # the Claude Code folder in use at the first edit; 0.1.0 did not record it


class Receipt(msgspec.Struct):
    version: Literal[1] = 1
    files: dict[str, FileRecord] = {}  # Claude Code's settings files by path, routed ones oldest first
    config: dict[str, Change] = {}  # our config file, by dotted key

    @classmethod
    def read(cls) -> "Receipt":
        if_moved = "`cachefixctl setup --undo` will then remove only what it can recognise."
        return read_receipt(_path(), cls, if_moved)

    def write(self) -> None:
        FileChange.of(_path(), msgspec.json.encode(self) if self.files or self.config else None).apply()


def routed_files() -> list[str]:
    """The settings files that set-up has pointed at the daemon, the first one first."""
    return [path for path, each in Receipt.read().files.items() if BASE_URL in each.env]


def record(changes: dict[str, Change], key: str, current: Any, value: Any) -> None:
    """Note that `key` goes from `current` to `value`. A value that we put there is not the user's."""
    earlier = changes.get(key)
    if earlier and earlier.after == current:
        earlier.after = value
    elif current != value:
        changes[key] = Change(current, value)


def _path() -> Path:
    return paths.state_dir() / folders.RECEIPT
