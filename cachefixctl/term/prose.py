"""Running text between tables."""

from cachefixctl.term.layout import width, wrapped
from cachefixctl.term.text import printable

MAX_WIDTH = 79


def paragraph(text: str, indent: str = "") -> list[str]:
    """Wrapped in a pipe too: it is for reading, not for grep."""
    return wrapped(printable(text), max(min(width(), MAX_WIDTH), len(indent) + 1), indent)
