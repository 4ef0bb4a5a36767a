"""The receipt: what `tune` changed and what it predicted. The fields are a stored format."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from cachefixctl.claude_code.document import Document
from cachefixctl.claude_code.file_change import FileChange, read_receipt
from cachefixctl.install import config
from cachefixctl.tune import receipt_file
from cachefixctl.tune.edits import Edit
from cachefixd.base import paths


class Applied(Struct, kw_only=True):
    name: str
    title: str
    at: float
    claude_dir: str
    project: str | None
    file: str
    edits: list[Edit]
    is_extension: bool  # then `file` is our own config
    low: float  # the predicted saving, as shares of the bill
    high: float

    def holding(self) -> list[Edit]:
        """The edits whose values have not been changed since."""
        if self.is_extension:
            return [edit for edit in self.edits if config.saved_values().get(edit.key) == edit.value]
        data = Document.read(Path(self.file)).data
        return [edit for edit in self.edits if edit.is_in(data)]


class Receipt(Struct):
    version: Literal[1] = 1
    applied: list[Applied] = []  # oldest first
    # Each file's bytes before each of our edits, so that an undo can restore its layout. None: no file.
    originals: dict[str, list[bytes | None]] = {}

    @classmethod
    def read(cls) -> "Receipt":
        if_moved = "what `tune` changed must then be taken out of the settings by hand."
        return read_receipt(receipt_file(), cls, if_moved)

    def write(self) -> None:
        files = {each.file for each in self.applied}
        self.originals = {file: versions for file, versions in self.originals.items() if file in files}
        FileChange.of(receipt_file(), msgspec.json.encode(self) if self.applied else None).apply()

    def own(self) -> list[Applied]:
        """The changes that were made for the Claude Code folder in use."""
        return [each for each in self.applied if each.claude_dir == own_folder()]

    def in_force(self) -> list[Applied]:
        """Without those that the user has reverted by hand. One that we made stricter later still counts."""
        held = {(each.name, each.file) for each in self.own() if each.holding()}
        return [each for each in self.own() if (each.name, each.file) in held]


def own_folder() -> str:
    return str(paths.claude_dir().resolve())
