"""Editing one of Claude Code's settings files, with a backup and a receipt so that it can be undone."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from cachefixctl.claude_code.document import Document, Json
from cachefixctl.claude_code.file_change import FileChange
from cachefixctl.claude_code.settings import settings_path
from cachefixctl.install.receipt import FileRecord, Receipt, record, routed_files
from cachefixd.base.errors import UserError

_SECTIONS = ("env", "hooks", "permissions", "deny", "skillOverrides")


class Editor:
    """Edits in memory until `save`."""

    def __init__(self, path: Path, *, with_backup: bool = True) -> None:
        self.path = path
        self.earlier: list[bytes | None] = []  # versions of the file that the caller has kept, oldest first
        self.backup = path.with_name(f"{path.name}.before-cachefix")
        self.document = Document.read(path)
        known = Receipt.read().files.get(str(path))
        self._needs_backup = with_backup and known is None
        self.record = known or FileRecord(
            existed=self.document.original is not None, claude_dir=str(settings_path().parent)
        )

    def put(self, name: str, value: Any) -> None:
        """Set a top-level key; an empty value removes it."""
        if value:
            self.document.data[name] = value
        elif self.document.data.get(name):
            del self.document.data[name]

    def env(self) -> Json:
        return self.document.section("env")

    def set_env(self, name: str, value: str) -> None:
        record(self.record.env, name, self.env().get(name), value)
        self.put("env", self.env() | {name: value})

    def restore_env(self, name: str) -> None:
        """Put back what was there before us, unless the user has changed the variable since."""
        change = self.record.env.pop(name, None)
        if change and self.env().get(name) == change.after:
            env = self.env() | {name: change.before}
            if change.before is None:
                del env[name]
            self.put("env", env)

    def change(self) -> FileChange:
        new = self.document.render()
        if new != self.document.original:
            if not self.document.data and not self.record.existed:
                new = None
            # If the settings mean what they did before our first edit, restore the backup's exact
            # bytes, which also have the user's spacing and empty sections.
            with suppress(UserError):
                first = Document.read(self.backup)
                if first.original is not None and _meaning(first.data) == _meaning(self.document.data):
                    new = first.original
            for version in self.earlier:
                if _meaning(Document(self.path, version).data) == _meaning(self.document.data):
                    new = version
        return FileChange(self.path, self.document.original, new)

    def save(self, *, forget: bool = False) -> bool:
        """Write the edits, and say whether the file changed. `forget` once nothing of ours is left in it."""
        change = self.change()
        change.check()
        receipt = Receipt.read()
        if not forget:
            if change.changes and self._needs_backup and not self.backup.exists():
                FileChange(self.backup, None, change.old).apply()
            # The receipt goes first: after a crash, it may list too much but never too little.
            if str(self.path) not in routed_files():
                receipt.files.pop(str(self.path), None)  # so that it comes after the files routed earlier
            receipt.files[str(self.path)] = self.record
            receipt.write()
        change.apply()
        if forget and str(self.path) in receipt.files:
            del receipt.files[str(self.path)]
            receipt.write()
        return change.changes


def _meaning(data: Json) -> Json:
    """Without the sections that are empty."""
    if isinstance(permissions := data.get("permissions"), dict):
        data = data | {"permissions": _meaning(permissions)}
    return {key: value for key, value in data.items() if value or key not in _SECTIONS}
