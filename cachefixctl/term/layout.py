"""Printing to a terminal or a pipe: colour, wrapping, tables and JSON."""

import json
import os
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence

from cachefixctl.term.text import printable

_GAP = 2  # spaces between columns
_TIE = "\ue000"  # stands for a space at which no line may break; `printable` never lets one through
_FIRST_COMBINING = "\u0300"
_SGR_CODES = {"plain": 0, "bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_STYLE = re.compile(r"\x1b\[[0-9;]*m")
_ERROR = "Error: "


def styled(text: str, style: str) -> str:
    return f"\x1b[{_SGR_CODES[style]}m{text}\x1b[0m"


def bold(text: str) -> str:
    return styled(text, "bold")


def _unstyled(text: str) -> str:
    return _STYLE.sub("", text)


def print_json(value: object) -> None:
    """`value` may be, or hold, Structs."""
    print(json.dumps(value, indent=2, default=_struct_as_builtins), flush=True)


def _struct_as_builtins(value: object) -> object:
    import msgspec

    return msgspec.to_builtins(value)


def print_lines(lines: Iterable[str]) -> None:
    text, encoding = "\n".join(lines), sys.stdout.encoding
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        text = _unstyled(text)
    print(text.encode(encoding, "replace").decode(encoding), flush=True)


def error_text(error: Exception) -> str:
    """What follows "Error: " on stderr."""
    return prose(f"{_ERROR}{error}", err=True).removeprefix(_ERROR)


def width(*, err: bool = False) -> int:
    """The terminal's columns. A pipe has no limit, so that each record stays on one line for grep."""
    if not (sys.stderr if err else sys.stdout).isatty():
        return sys.maxsize
    import shutil

    return shutil.get_terminal_size().columns


def wrapped(text: str, room: int, indent: str = "", hang: str = "") -> list[str]:
    """Paths, names with hyphens and `quoted commands` stay whole, so that they can be copied."""
    lines = textwrap.wrap(
        _tied(text),
        room,
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return [line.replace(_TIE, " ") for line in lines]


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
    """Rows as a table within the terminal's width. In a pipe, each row is always one line.

    `right` numbers the columns that are aligned to the right. Without `wrap`, a long cell is cut short.
    """
    sizes = [max(map(cell_width, column)) for column in zip(*rows, strict=True)]
    room = max(width() - indent, 1)
    if sum(sizes) + _GAP * (len(sizes) - 1) > room:
        lines = _fitted(rows, right, room, wrap)
    else:
        # Padding is all that this takes. Importing rich would add a third to the time of a quick command.
        lines = [
            (" " * _GAP).join(_padded(cell, sizes[index], index in right) for index, cell in enumerate(row))
            for row in rows
        ]
    return [(" " * indent + line).rstrip() for line in lines]


def _fitted(rows: Sequence[Sequence[str]], right: Collection[int], room: int, wrap: bool) -> list[str]:
    """rich narrows the widest columns until the table fits."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, _GAP, 0, 0))
    for index in range(len(rows[0])):
        table.add_column(
            justify="right" if index in right else "left", overflow="fold" if wrap else "ellipsis"
        )
    for row in rows:
        table.add_row(*(Text.from_ansi(_tied(cell), no_wrap=not wrap) for cell in row))
    console = Console(width=room, height=1, force_terminal=True, color_system="standard")
    with console.capture() as captured:
        console.print(table)
    return captured.get().replace(_TIE, " ").splitlines()


def cell_width(cell: str) -> int:
    text = _unstyled(cell)
    if max(text, default="") < _FIRST_COMBINING:
        return len(text)
    # Wide characters take two places, and combining ones none.
    from rich.cells import cell_len

    return cell_len(text)


def _padded(cell: str, size: int, to_right: bool) -> str:
    padding = " " * (size - cell_width(cell))
    return padding + cell if to_right else cell + padding


def _tied(text: str) -> str:
    """Keep a `quoted command` on one line, so that it can be copied."""
    return re.sub("`[^`]*`", lambda quoted: quoted[0].replace(" ", _TIE), text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"
