"""Plain terminal output. It does without click, which would be a third of the time that `status` takes."""

import json
import os
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence

import msgspec

from cachefixctl.term.text import printable

_NARROWEST_COLUMN = 20
_LOOKS = {"plain": 0, "bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_STYLE = re.compile(r"\x1b\[[0-9;]*m")
_ERROR = "Error: "


def styled(text: str, look: str) -> str:
    return f"\x1b[{_LOOKS[look]}m{text}\x1b[0m"


def bold(text: str) -> str:
    return styled(text, "bold")


def _unstyled(text: str) -> str:
    return _STYLE.sub("", text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=msgspec.to_builtins), flush=True)


def print_lines(lines: Iterable[str]) -> None:
    text, encoding = "\n".join(lines), sys.stdout.encoding
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        text = _unstyled(text)
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def error_text(error: Exception) -> str:
    """What follows "Error: " on stderr."""
    return prose(f"{_ERROR}{error}", err=True).removeprefix(_ERROR)


def width(*, err: bool = False) -> int:
    """A pipe has no edge, so that each record stays on one line for grep."""
    if not (sys.stderr if err else sys.stdout).isatty():
        return sys.maxsize
    import shutil

    return shutil.get_terminal_size().columns


def wrapped(text: str, room: int, indent: str = "", hang: str = "") -> list[str]:
    """Paths, names with hyphens and `quoted commands` stay whole, so that they can be copied."""
    tied = re.sub("`[^`]*`", lambda quoted: quoted[0].replace(" ", "\0"), text)
    lines = textwrap.wrap(
        tied,
        room,
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [line.replace("\0", " ") for line in lines]


def prose(text: str, *, err: bool = False) -> str:
    """Safe to show, and wrapped to the terminal. A line indented with four spaces is meant to be copied."""
    lines = []
    for line in map(printable, text.split("\n")):
        hang = "    " if line.startswith("  - ") else ""
        lines += [line] if not line or line.startswith("    ") else wrapped(line, width(err=err), hang=hang)
    return "\n".join(lines)


def columns(
    rows: Sequence[Sequence[str]], *, right: Collection[int] = (), indent: int = 0, wrap: bool = True
) -> list[str]:
    """Aligned rows. The last column wraps under itself, and keeps its colour only if it fits."""
    sizes = [max(len(_unstyled(cell)) for cell in column) for column in zip(*rows, strict=True)]
    margin = indent + sum(size + 2 for size in sizes[:-1])
    room = max(width() - margin, _NARROWEST_COLUMN)
    lines = []
    for row in rows:
        cells = [_padded(cell, sizes[index], index in right) for index, cell in enumerate(row)]
        more: list[str] = []
        if wrap and len(plain := _unstyled(row[-1])) > room:
            cells[-1], *more = wrapped(plain, room)
        lines += [(" " * indent + "  ".join(cells)).rstrip(), *(" " * margin + line for line in more)]
    return lines


def _padded(cell: str, size: int, to_right: bool) -> str:
    padding = " " * (size - len(_unstyled(cell)))
    return padding + cell if to_right else cell + padding


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"
