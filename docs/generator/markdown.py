"""Writing Markdown."""

import re
from collections.abc import Iterable, Sequence


def blocks(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names)


def text(words: str) -> str:
    """Escapes what Markdown would take for HTML or emphasis, and leaves code spans as they are."""
    return re.sub(r"`[^`]*`|([<*])", lambda found: f"\\{found[1]}" if found[1] else found[0], words)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if there are no rows."""
    lines = [_row(row) for row in rows]
    return "\n".join([_row(header), "|" + "---|" * len(header), *lines]) if lines else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
