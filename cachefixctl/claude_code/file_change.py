"""A change to one file, which can be shown, made and taken back."""

import difflib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from cachefixctl.term.text import printable
from cachefixd.base.errors import UserError
from cachefixd.base.files import write_atomically
from cachefixd.settings.secrets import redacted

_SECRET_MEMBER = re.compile(
    r'("[^"]*(?:key|token|secret|pass|headers|auth)[^"]*"\s*:\s*)"(?:[^"\\]|\\.)*"', re.I
)


def showable(line: str) -> str:
    """`line` without passwords in URLs, members that look like credentials, or control characters."""
    return printable(_SECRET_MEMBER.sub(r'\1"***"', redacted(line)))


@dataclass(frozen=True)
class FileChange:
    """None stands for a file that is not there."""

    path: Path
    old: bytes | None
    new: bytes | None

    @classmethod
    def of(cls, path: Path, new: bytes | None) -> "FileChange":
        return cls(path, contents(path), new)

    @property
    def changes(self) -> bool:
        return self.old != self.new

    def diff(self) -> str:
        old, new = (
            (side or b"").decode("utf-8-sig", "replace").expandtabs(4).splitlines()
            for side in (self.old, self.new)
        )
        # Little context: the neighbours of a variable in `env` are often credentials.
        lines = difflib.unified_diff(old, new, str(self.path), str(self.path), n=0, lineterm="")
        return "\n".join(map(showable, lines))

    def check(self) -> None:
        """Fail now if `apply` would not be allowed to write."""
        target = self.path.resolve()
        nearest = next(each for each in (target, *target.parents) if each.exists())
        if self.changes and not os.access(nearest, os.W_OK):
            raise UserError(f"{nearest} is read-only. Make it writable, or see --dry-run and edit by hand.")

    def apply(self) -> None:
        if not self.changes:
            return
        self.check()
        if contents(self.path) != self.old:
            raise UserError(f"Another program has just changed {self.path}. It was left alone. Try again.")
        try:
            if self.new is None:
                self.path.resolve().unlink()
            else:
                write_atomically(self.path, self.new, durable=True)
        except OSError as error:
            raise UserError(f"Cannot write {self.path}: {error.strerror}. Fix that and try again.") from error


def contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Fix that and try again.") from error
